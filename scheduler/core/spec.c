#include "scheduler/core/spec.h"

#include "common/base/text.h"
#include "common/policy/credential.h"
#include "common/policy/egress_policy.h"
#include "common/policy/label.h"
#include "common/policy/load.h"
#include "proto/limits.h"

#define LIMIT_TEMPLATE_BYTES (64 * KIB)
#define LIMIT_ARGUMENTS 16384
#define LIMIT_VARIABLES 1024
#define LIMIT_LABELS 64
#define LIMIT_KEPT_SNAPSHOTS 100
#define LIMIT_PURGE_PATHS 64
#define LIMIT_PATH_BYTES 1024
#define LIMIT_SWAP_TIMEOUT_MS 600000
#define LEAST_INTERVAL_MS 100
#define LIMIT_TEXT_BYTES 256

static gboolean check_text(const char *what, const char *text, GError **error)
{
    return strlen(text) <= LIMIT_TEXT_BYTES ||
           fail(error, ERR_INVALID, "%s is longer than the limit of %d bytes", what, LIMIT_TEXT_BYTES);
}

static gboolean check_command(char *const *command, size_t count, GError **error)
{
    if (!count || !*command[0])
        return fail(error, ERR_INVALID, "the command is empty");
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += strlen(command[i]) + 1;
    return (bytes <= LIMIT_COMMAND_BYTES && count <= LIMIT_ARGUMENTS) ||
           fail(error, ERR_INVALID, "the command is past the limit of 256 KiB, or of %d arguments",
                LIMIT_ARGUMENTS);
}

static gboolean resolve_mode(Api__Template *template, GError **error)
{
    template->mode = *template->mode ? template->mode : "protocol";
    g_autofree char *shown = text_excerpt(template->mode);
    if (g_str_equal(template->mode, "per_input"))
        return template->n_command || fail(error, ERR_INVALID, "mode: per_input needs a command");
    return g_str_equal(template->mode, "protocol") ||
           fail(error, ERR_INVALID, "mode: there is no \"%s\"; it is protocol or per_input", shown);
}

static gboolean resolve_size(const char *key, uint64_t *bytes, uint64_t least, uint64_t usual, uint64_t most,
                             GError **error)
{
    *bytes = *bytes ? *bytes : usual;
    if (*bytes >= least && *bytes <= most)
        return TRUE;
    g_autofree char *low = size_format(least), *high = size_format(most), *given = size_format(*bytes);
    return fail(error, ERR_INVALID, "resources.%s must be from %s to %s, not %s", key, low, high, given);
}

static gboolean resolve_resources(Api__Resources *resources, GError **error)
{
    resources->cpu = resources->cpu == 0 ? 2 : resources->cpu;
    resources->pids = resources->pids ? resources->pids : 4096;
    if (!(resources->cpu >= 0.01 && resources->cpu <= 1024))
        return fail(error, ERR_INVALID, "resources.cpu must be from 0.01 to 1024, not %g", resources->cpu);
    if (resources->pids < 8 || resources->pids > 1000000)
        return fail(error, ERR_INVALID, "resources.pids must be from 8 to 1000000, not %u", resources->pids);
    return resolve_size("memory", &resources->memory_bytes, 16 * MIB, 2 * GIB, 4096 * GIB, error) &&
           resolve_size("disk", &resources->disk_bytes, 32 * MIB, 10 * GIB, LIMIT_DISK_BYTES, error);
}

static gboolean resolve_time(const char *key, uint64_t *ms, uint64_t usual_ms, GError **error)
{
    *ms = *ms ? *ms : usual_ms;
    return (*ms >= LEAST_INTERVAL_MS && *ms <= NEVER_MS) ||
           fail(error, ERR_INVALID, "%s must be from 100ms to 36500d, or never", key);
}

static gboolean resolve_never(const char *key, uint64_t *ms, GError **error)
{
    *ms = *ms ? *ms : NEVER_MS;
    return *ms == NEVER_MS ||
           fail(error, ERR_INVALID, "%s: an ephemeral runner's disk is never stored; leave this out", key);
}

static gboolean resolve_sleep(Api__Template *template, Arena *arena, GError **error)
{
    template->idle = template->idle ? template->idle : message_new(arena, &api__idle__descriptor);
    if (template->ephemeral && !(resolve_never("idle.hibernate", &template->idle->hibernate_ms, error) &&
                                 resolve_never("snapshot_every", &template->snapshot_every_ms, error)))
        return FALSE;
    template->keep_snapshots = template->keep_snapshots ? template->keep_snapshots : 3;
    if (template->keep_snapshots > LIMIT_KEPT_SNAPSHOTS)
        return fail(error, ERR_INVALID, "keep_snapshots must be from 1 to %d", LIMIT_KEPT_SNAPSHOTS);
    return resolve_time("idle.freeze", &template->idle->freeze_ms, 10000, error) &&
           resolve_time("idle.hibernate", &template->idle->hibernate_ms, 300000, error) &&
           (!template->ttl_ms || resolve_time("ttl", &template->ttl_ms, 0, error)) &&
           resolve_time("snapshot_every", &template->snapshot_every_ms, 30000, error);
}

static gboolean check_variable(const char *name, GError **error)
{
    g_autofree char *shown = text_excerpt(name);
    if (!*name || strchr(name, '='))
        return fail(error, ERR_INVALID, "env: \"%s\" is not a variable's name", shown);
    return !g_str_has_prefix(name, "TORPOR_") ||
           fail(error, ERR_INVALID, "env: %s is taken; Torpor sets the names that start with TORPOR_", shown);
}

static gboolean check_env(const Api__Template *template, GError **error)
{
    for (size_t i = 0; i < template->n_env; i++)
        if (!check_variable(template->env[i]->key, error))
            return FALSE;
    return TRUE;
}

/* Appends the rules in their canonical spelling, except those that the list or `except` has already. */
static gboolean add_rules(GPtrArray *list, char *const *texts, size_t count, GPtrArray *except, Arena *arena,
                          GError **error)
{
    for (size_t i = 0; i < count; i++) {
        Rule rule;
        if (!rule_parse(texts[i], &rule, error))
            return fail_in(error, "egress: ");
        g_autofree char *text = rule_format(&rule);
        if (rule.kind == RULE_RANGE && egress_policy_is_forbidden(rule.range))
            return fail(error, ERR_INVALID,
                        "egress: %s is loopback, link-local or reserved, and never reachable", text);
        if (!g_ptr_array_find_with_equal_func(list, text, g_str_equal, NULL) &&
            !(except && g_ptr_array_find_with_equal_func(except, text, g_str_equal, NULL)))
            g_ptr_array_add(list, arena_strdup(arena, text));
        if (list->len > LIMIT_EGRESS_RULES)
            return fail(error, ERR_INVALID, "egress: a runner has at most %d rules", LIMIT_EGRESS_RULES);
    }
    return TRUE;
}

gboolean spec_change_egress(Api__Template *template, const Api__UpdateEgressRequest *request,
                            gboolean *changed, Arena *arena, GError **error)
{
    g_autoptr(GPtrArray) removed = g_ptr_array_new();
    g_autoptr(GPtrArray) rules = g_ptr_array_new();
    if (!add_rules(removed, request->remove, request->n_remove, NULL, arena, error) ||
        !add_rules(rules, template->egress, template->n_egress, removed, arena, error))
        return FALSE;
    size_t kept = rules->len;
    if (!add_rules(rules, request->allow, request->n_allow, removed, arena, error))
        return FALSE;
    *changed = kept != template->n_egress || kept != rules->len;
    template->egress = rules->len ? arena_copy(arena, rules->pdata, rules->len * sizeof(char *)) : NULL;
    template->n_egress = rules->len;
    return TRUE;
}

static gboolean resolve_network(Api__Template *template, Arena *arena, GError **error)
{
    if (template->n_credentials > LIMIT_CREDENTIALS)
        return fail(error, ERR_INVALID, "a template has at most %d credentials", LIMIT_CREDENTIALS);
    for (size_t i = 0; i < template->n_credentials; i++) {
        Api__Credential *credential = template->credentials[i];
        if (!credential_complete(credential, arena, error) ||
            (*credential->env && !check_variable(credential->env, error)))
            return fail_in(error, "credential %zu: ", i + 1);
    }
    return spec_change_egress(template, &(Api__UpdateEgressRequest)API__UPDATE_EGRESS_REQUEST__INIT,
                              &(gboolean){ 0 }, arena, error);
}

static gboolean is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return g_str_has_prefix(path, folder) && (!path[length] || path[length] == '/' || length == 1);
}

static gboolean resolve_purge_path(char **path, Arena *arena, GError **error)
{
    static const char *const kept[] = {
        "/workspace", "/usr", "/etc", "/home", "/root", "/dev", "/run/torpor"
    };
    static const char *const closed[] = { "/opt/runner", "/proc", "/sys", "/run/trust", "/run/token" };
    g_autofree char *shown = text_excerpt(*path);
    if (**path != '/' || strlen(*path) > LIMIT_PATH_BYTES)
        return fail(error, ERR_INVALID, "purge: \"%s\" is not an absolute path of at most %d bytes", shown,
                    LIMIT_PATH_BYTES);
    /* POSIX gives two leading slashes a meaning of their own. */
    *path = arena_take(arena, g_canonicalize_filename(*path + strspn(*path, "/"), "/"));
    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
        if (is_within(kept[i], *path))
            return fail(error, ERR_INVALID, "purge: \"%s\" would empty all of %s", shown, kept[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(closed); i++)
        if (is_within(closed[i], *path) || is_within(*path, closed[i]))
            return fail(error, ERR_INVALID, "purge: \"%s\" reaches into %s, which cannot be emptied", shown,
                        closed[i]);
    return TRUE;
}

static gboolean resolve_swaps(Api__Template *template, Arena *arena, GError **error)
{
    template->swap_timeout_ms = template->swap_timeout_ms ? template->swap_timeout_ms : 30000;
    if (template->swap_timeout_ms < LEAST_INTERVAL_MS || template->swap_timeout_ms > LIMIT_SWAP_TIMEOUT_MS)
        return fail(error, ERR_INVALID, "swap_timeout must be from 100ms to 10m");
    if (template->n_purge > LIMIT_PURGE_PATHS)
        return fail(error, ERR_INVALID, "purge has at most %d paths", LIMIT_PURGE_PATHS);
    for (size_t i = 0; i < template->n_purge; i++)
        if (!resolve_purge_path(&template->purge[i], arena, error))
            return FALSE;
    return !template->n_check || check_command(template->check, template->n_check, error) ||
           fail_in(error, "check: ");
}

static gboolean check_services(const Api__Template *template, GError **error)
{
    if (template->n_services > LIMIT_SERVICES)
        return fail(error, ERR_INVALID, "a template has at most %d services", LIMIT_SERVICES);
    for (size_t i = 0; i < template->n_services; i++)
        if (!check_command(template->services[i]->command, template->services[i]->n_command, error))
            return fail_in(error, "service %zu: ", i + 1);
    return TRUE;
}

static gboolean check_node_labels(const Api__Template *template, GError **error)
{
    if (template->n_node_labels > LIMIT_NODE_LABELS)
        return fail(error, ERR_INVALID, "a template has at most %d node_labels", LIMIT_NODE_LABELS);
    for (size_t i = 0; i < template->n_node_labels; i++)
        if (!label_check("node_labels", template->node_labels[i]->key, template->node_labels[i]->value,
                         error))
            return FALSE;
    return TRUE;
}

gboolean spec_complete(Api__Template *template, Arena *arena, GError **error)
{
    if (protobuf_c_message_get_packed_size(&template->base) > LIMIT_TEMPLATE_BYTES)
        return fail(error, ERR_INVALID, "the template is larger than the limit of 64 KiB");
    if (!template->resources)
        template->resources = message_new(arena, &api__resources__descriptor);
    if (!*template->pool)
        template->pool = "general";
    if (!*template->image)
        template->image = HOST_IMAGE;
    return name_check("template", template->name, error) && name_check("pool", template->pool, error) &&
           check_node_labels(template, error) && name_check("image", template->image, error) &&
           resolve_mode(template, error) && resolve_resources(template->resources, error) &&
           check_env(template, error) && resolve_network(template, arena, error) &&
           resolve_sleep(template, arena, error) && resolve_swaps(template, arena, error) &&
           check_services(template, error) &&
           (spec_check_user(template->run_as, error) || fail_in(error, "run_as: ")) &&
           (!template->n_command || check_command(template->command, template->n_command, error));
}

char *spec_parse_code(const char *reference, uint64_t *version, Arena *arena, GError **error)
{
    char *name = arena_strdup(arena, reference), *at = strchr(name, '@');
    *version = 0;
    if (at) {
        *at = '\0';
        if (!g_ascii_string_to_unsigned(at + 1, 10, 1, G_MAXINT64, version, NULL)) {
            g_autofree char *shown = text_excerpt(reference);
            error_set(error, ERR_INVALID, "code \"%s\": a version is a number from 1", shown);
            return NULL;
        }
    }
    return name_check("code", name, error) ? name : NULL;
}

gboolean spec_put_label(Stored__Runner *runner, char *key, char *value, Arena *arena, GError **error)
{
    if (!*key || strchr(key, '='))
        return fail(error, ERR_INVALID, "a label's key must not be empty or have a '='");
    if (!check_text("a label's key", key, error) || !check_text("a label's value", value, error))
        return FALSE;
    size_t place = 0;
    while (place < runner->n_labels && !g_str_equal(runner->labels[place]->key, key))
        place++;
    if (place == LIMIT_LABELS)
        return fail(error, ERR_INVALID, "a runner has at most %d labels", LIMIT_LABELS);
    if (place == runner->n_labels)
        message_append(arena, runner, labels, message_new(arena, &stored__runner__labels_entry__descriptor));
    runner->labels[place]->key = key;
    runner->labels[place]->value = value;
    return TRUE;
}

static gboolean check_fit(const Api__Template *template, const char *owner, GError **error)
{
    for (size_t i = 0; i < template->n_credentials && !*owner; i++)
        if (g_str_equal(template->credentials[i]->scope, CREDENTIAL_SCOPE_OWNER))
            return fail(error, ERR_INVALID,
                        "template \"%s\" uses the owner's secret \"%s\", so the runner needs an owner",
                        template->name, template->credentials[i]->secret);
    return TRUE;
}

gboolean spec_check_runner(const Stored__Runner *runner, GError **error)
{
    return spec_check_owner(runner->owner, error) && spec_check_key(runner->idempotency_key, error) &&
           (!*runner->wanted_node || name_check("node", runner->wanted_node, error)) &&
           check_fit(runner->spec, runner->owner, error);
}

/* Applies to the runner's own rules what its template has gained or lost since the last time. If the rules
 * would pass their limit, only the losses are applied. */
static void take_rules(Stored__Runner *runner, const Api__Template *template, Arena *arena)
{
    Api__UpdateEgressRequest change = API__UPDATE_EGRESS_REQUEST__INIT;
    for (size_t i = 0; i < template->n_egress; i++)
        if (!texts_have(runner->template_egress, runner->n_template_egress, template->egress[i]))
            message_append(arena, &change, allow, template->egress[i]);
    for (size_t i = 0; i < runner->n_template_egress; i++)
        if (!texts_have(template->egress, template->n_egress, runner->template_egress[i]))
            message_append(arena, &change, remove, runner->template_egress[i]);
    gboolean changed = FALSE;
    g_autoptr(GError) ignored = NULL;
    if (!spec_change_egress(runner->spec, &change, &changed, arena, &ignored)) {
        change.n_allow = 0;
        g_clear_error(&ignored);
        spec_change_egress(runner->spec, &change, &changed, arena, &ignored);
    }
    runner->egress_version += changed;
    runner->template_egress = template->egress;
    runner->n_template_egress = template->n_egress;
}

void spec_take_access(Stored__Runner *runner, const Api__Template *template, Arena *arena)
{
    Api__Template *spec = runner->spec = arena_copy(arena, runner->spec, sizeof *spec);
    spec->credentials = NULL;
    spec->n_credentials = 0;
    for (size_t i = 0; i < template->n_credentials; i++)
        if (*runner->owner || !g_str_equal(template->credentials[i]->scope, CREDENTIAL_SCOPE_OWNER))
            message_append(arena, spec, credentials, template->credentials[i]);
    take_rules(runner, template, arena);
}

void spec_take_settings(Stored__Runner *runner, const Api__Template *template, Arena *arena)
{
    uint64_t disk_bytes = runner->spec->resources->disk_bytes;
    Api__Template *spec = runner->spec = arena_copy(arena, runner->spec, sizeof *spec);
    spec->resources = arena_copy(arena, template->resources, sizeof *spec->resources);
    spec->resources->disk_bytes = disk_bytes;
    spec->env = template->env;
    spec->n_env = template->n_env;
    spec->pool = template->pool;
    spec->node_labels = template->node_labels;
    spec->n_node_labels = template->n_node_labels;
    if (spec->ephemeral == template->ephemeral) {
        spec->idle = template->idle;
        spec->snapshot_every_ms = template->snapshot_every_ms;
    }
    spec->keep_snapshots = template->keep_snapshots;
    spec->skip_turn_snapshots = template->skip_turn_snapshots;
    spec->services = template->services;
    spec->n_services = template->n_services;
    spec->run_as = template->run_as;
    spec->read_only_root = template->read_only_root;
    spec_take_access(runner, template, arena);
}

gboolean spec_check_payload(Binary data, GError **error)
{
    return data.len <= LIMIT_PAYLOAD_BYTES ||
           fail(error, ERR_INVALID, "the payload has %zu bytes, and the limit is 512 KiB", data.len);
}

gboolean spec_check_timer(const Api__CreateTimerRequest *request, GError **error)
{
    if (!request->after_ms && !request->every_ms)
        return fail(error, ERR_INVALID, "a timer needs a time after which it fires, or an interval");
    if (request->after_ms >= NEVER_MS || request->every_ms >= NEVER_MS)
        return fail(error, ERR_INVALID, "a timer's times must be below 36500d");
    if (request->every_ms && request->every_ms < LEAST_INTERVAL_MS)
        return fail(error, ERR_INVALID, "a timer's interval must be at least 100ms");
    return spec_check_payload(request->data, error) && spec_check_key(request->idempotency_key, error);
}

gboolean spec_check_user(const char *user, GError **error)
{
    g_autofree char *shown = text_excerpt(user);
    return !*user || g_regex_match_simple("^[\\w.$@-]{1,64}(:[\\w.$@-]{1,64})?\\z", user, G_REGEX_RAW, 0) ||
           fail(error, ERR_INVALID, "\"%s\" is not USER or USER:GROUP", shown);
}

gboolean spec_check_start(const Api__ExecStart *start, GError **error)
{
    size_t bytes = 0;
    for (size_t i = 0; i < start->n_env; i++) {
        bytes += strlen(start->env[i]->key) + strlen(start->env[i]->value);
        if (!check_variable(start->env[i]->key, error))
            return FALSE;
    }
    if (bytes > LIMIT_COMMAND_BYTES || start->n_env > LIMIT_VARIABLES)
        return fail(error, ERR_INVALID, "env is past the limit of 256 KiB, or of %d variables",
                    LIMIT_VARIABLES);
    if (strlen(start->folder) >= PATH_MAX)
        return fail(error, ERR_INVALID, "the folder is past the limit of %d bytes", PATH_MAX - 1);
    if (g_str_has_prefix(start->id, SERVICE_PREFIX))
        return fail(error, ERR_INVALID,
                    "ids that start with \"" SERVICE_PREFIX "\" are those of the template's services");
    return check_command(start->command, start->n_command, error) && spec_check_user(start->user, error) &&
           (!*start->id || name_check("command", start->id, error));
}

gboolean spec_check_image(const Api__Image *image, GError **error)
{
    if (protobuf_c_message_get_packed_size(&image->base) > LIMIT_TEMPLATE_BYTES)
        return fail(error, ERR_INVALID, "the image's settings are larger than the limit of 64 KiB");
    return spec_check_user(image->settings->user, error) || fail_in(error, "the image's user: ");
}

gboolean spec_check_key(const char *idempotency_key, GError **error)
{
    return check_text("the idempotency key", idempotency_key, error);
}

gboolean spec_check_owner(const char *owner, GError **error)
{
    return check_text("the owner", owner, error);
}

gboolean spec_is_name(const char *name)
{
    g_autoptr(GError) ignored = NULL;
    return name_check("", name, &ignored);
}
