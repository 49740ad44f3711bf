#include "scheduler/control/reconciler/allowances.h"

#include "common/base/log.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/core/allowance.h"
#include "scheduler/etcd/mirror.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/runners/handle.h"

#define UPDATES_AT_ONCE 32

struct Allowances {
    SchedulerContext *context;
    /* From TENANT/TEMPLATE to the revision of its record: now, and before the mirror last listed them all. */
    GHashTable *revisions, *earlier_revisions;
    GHashTable *due_tenants;
};

/* One tenant's runners, as they are compared with their templates. */
typedef struct {
    SchedulerContext *context;
    const char *tenant;
    Arena *arena;
    GHashTable *templates; /* By name. NULL for one that is gone. */
    GPtrArray *outdated;   /* The names of runners. */
    GError *error;         /* The first that an update has met. */
} Pass;

static GHashTable *revisions_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void on_reset(void *arg, int64_t revision)
{
    Allowances *allowances = arg;
    g_hash_table_unref(allowances->earlier_revisions);
    allowances->earlier_revisions = allowances->revisions;
    allowances->revisions = revisions_new();
}

static void on_changed(void *arg, const EtcdPair *pair)
{
    Allowances *allowances = arg;
    const char *path = pair->key + strlen(KEYS_TEMPLATES);
    const int64_t *earlier = g_hash_table_lookup(allowances->earlier_revisions, path);
    if (!pair->value.len) {
        g_hash_table_remove(allowances->revisions, path);
        return;
    }
    g_hash_table_insert(allowances->revisions, g_strdup(path),
                        g_memdup2(&pair->revision, sizeof pair->revision));
    if (!earlier || *earlier != pair->revision)
        g_hash_table_add(allowances->due_tenants, g_strndup(path, strcspn(path, "/")));
}

Allowances *allowances_follow(SchedulerContext *context)
{
    Allowances *allowances = g_new(Allowances, 1);
    *allowances = (Allowances){
        .context = context,
        .revisions = revisions_new(),
        .earlier_revisions = revisions_new(),
        .due_tenants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    mirror_start(context->etcd, &(Mirror){ .prefix = KEYS_TEMPLATES,
                                           .reset = on_reset,
                                           .changed = on_changed,
                                           .context = allowances });
    return allowances;
}

static gboolean note_if_outdated(void *arg, const EtcdPair *pair, GError **error)
{
    const Pass *pass = arg;
    g_autoptr(Arena) arena = arena_new();
    Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    if (!runner || !*runner->node)
        return runner != NULL;
    const char *name = runner->spec->name;
    if (!g_hash_table_contains(pass->templates, name))
        g_hash_table_insert(pass->templates, arena_strdup(pass->arena, name),
                            catalog_template_of(pass->context, runner, NULL, pass->arena, error));
    const Stored__Template *template = g_hash_table_lookup(pass->templates, name);
    if (template && allowance_follow(runner, template->template_, arena))
        g_ptr_array_add(pass->outdated, arena_strdup(pass->arena, runner->name));
    return !*error;
}

static gboolean follow_template(RunnerChange *change, void *unused, GError **error)
{
    Stored__Runner *runner = &change->runner;
    const Stored__Template *template =
        *runner->node ? catalog_template_of(change->context, runner, change->txn, change->arena, error)
                      : NULL;
    if (template)
        allowance_follow(runner, template->template_, change->arena);
    return !*error;
}

typedef struct {
    const SchedulerContext *context;
    RunnerView *view;
} Push;

/* If this fails, the node learns of the change from its next heartbeat. */
static void push(void *arg)
{
    g_autofree Push *job = arg;
    g_autoptr(RunnerView) view = job->view;
    g_autoptr(GError) error = NULL;
    if (!node_push_egress(job->context, view->runner, &error))
        log_runner(info, view->runner->name, "%s", error->message);
}

/* Neither a runner that cannot be written nor a slow node holds up the other runners. */
static gboolean update_runner(void *arg, size_t index, GError **unused)
{
    Pass *pass = arg;
    g_autoptr(GError) error = NULL;
    g_autoptr(RunnerHandle) handle =
        runner_open(pass->context, pass->tenant, pass->outdated->pdata[index], SCOPE_ALL_RUNNERS);
    RunnerView *view = runner_change(handle, follow_template, NULL, &error);
    if (view)
        coro_spawn(push, g_memdup2(&(Push){ .context = pass->context, .view = view }, sizeof(Push)));
    else if (!pass->error && !error_is(error, ERR_NOT_FOUND))
        pass->error = g_steal_pointer(&error);
    return TRUE;
}

static gboolean update_tenant(SchedulerContext *context, const char *tenant, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) templates = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) outdated = g_ptr_array_new();
    Pass pass = {
        .context = context, .tenant = tenant, .arena = arena, .templates = templates, .outdated = outdated
    };
    gboolean ok = etcd_scan(context->etcd, key_named(arena, KEYS_ACTIVE, tenant, ""), NULL, note_if_outdated,
                            &pass, error) &&
                  parallel_for(outdated->len, UPDATES_AT_ONCE, update_runner, &pass, error);
    g_autoptr(GError) cause = pass.error;
    return ok && (!cause || fail_with(error, cause));
}

gboolean allowances_update(Allowances *allowances, GError **error)
{
    /* A template that changes during a pass makes its tenant due again. */
    g_autoptr(GList) tenants = g_hash_table_get_keys(allowances->due_tenants);
    g_hash_table_steal_all(allowances->due_tenants);
    for (const GList *item = tenants; item; item = item->next) {
        g_autofree char *tenant = item->data;
        g_autoptr(GError) cause = NULL;
        if (update_tenant(allowances->context, tenant, &cause))
            continue;
        if (!*error)
            g_propagate_prefixed_error(error, g_steal_pointer(&cause), "tenant %s: ", tenant);
        g_hash_table_add(allowances->due_tenants, g_steal_pointer(&tenant));
    }
    return !*error;
}
