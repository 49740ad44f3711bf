#include "nodeagent/agent/node/set_aside.h"

#include <inttypes.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/record_file.h"
#include "common/base/text.h"
#include "nodeagent/agent/node/health.h"
#include "nodeagent/host/pooled.h"

#define FOLDER "set-aside"
#define NOTE_FILE "set-aside"
#define EXPIRY_CHECK_MS 60000
#define LIMIT_LISTED 2000

/* An empty name gives the folder that holds all set-aside disks. */
static char *path_of(const Node *node, const char *name)
{
    return g_build_filename(node->config->state_dir, FOLDER, name, NULL);
}

static int64_t time_of(const char *name)
{
    const char *dash = strrchr(name, '-');
    return dash ? CLAMP(g_ascii_strtoll(dash + 1, NULL, 10), 0, G_MAXUINT32) * G_USEC_PER_SEC : 0;
}

static int64_t expiry_of(const Node *node, const char *name)
{
    return time_of(name) + (int64_t)node->config->set_aside_retention_ms * 1000;
}

gboolean set_aside_load(Node *node, GError **error)
{
    g_autofree char *folder = path_of(node, "");
    g_auto(GStrv) names = folder_make(folder, 0700, error) ? folder_list(folder, error) : NULL;
    node->set_aside = g_tree_new_full(text_compare, NULL, g_free, NULL);
    for (char **name = names; name && *name; name++)
        if (time_of(*name)) /* Anything else is an operator's, and is left alone. */
            g_tree_insert(node->set_aside, g_strdup(*name), node);
    return names != NULL;
}

typedef struct {
    const char *path, *reason;
} Note;

static gboolean write_note(void *arg, GError **error)
{
    const Note *job = arg;
    g_autofree char *file = g_build_filename(job->path, NOTE_FILE, NULL),
                    *parent = g_path_get_dirname(job->path);
    Stored__SetAsideNote note = STORED__SET_ASIDE_NOTE__INIT;
    note.version = FORMAT_VERSION;
    note.reason = (char *)job->reason;
    return path_sync(parent, error) && record_save(file, &note, error);
}

gboolean set_aside_folder(Node *node, const char *folder, const Stored__Assignment *assignment,
                          const char *reason, GError **error)
{
    g_autofree char *name = g_strdup_printf("%s-%" PRIu64 "-%" PRId64, assignment->id, assignment->epoch,
                                            g_get_real_time() / G_USEC_PER_SEC);
    g_autofree char *path = path_of(node, name);
    if (!pooled_rename(folder, path, error))
        return fail_in(error, "set the disk aside: ");
    g_autoptr(GError) ignored = NULL;
    /* On a full disk, the log alone has the reason. */
    loop_offload(write_note, &(Note){ .path = path, .reason = reason }, &ignored);
    log_runner(warning, assignment->name, "its disk is set aside as %s, since %s; see `torpor disk list`",
               name, reason);
    g_tree_insert(node->set_aside, g_steal_pointer(&name), node);
    health_announce(node);
    return TRUE;
}

/* ---- Listing */

typedef struct {
    const Node *node;
    Cluster__SetAsideList *list;
    gboolean with_assignments;
    Arena *arena;
} Listing;

static gboolean read_entries(void *arg, GError **error)
{
    const Listing *listing = arg;
    Arena *arena = listing->arena;
    for (size_t i = 0; i < listing->list->n_entries; i++) {
        Cluster__SetAsideEntry *entry = listing->list->entries[i];
        Api__SetAsideDisk *disk = entry->disk;
        g_autofree char *folder = path_of(listing->node, disk->id);
        g_autoptr(GError) ignored = NULL;
        const Stored__SetAsideNote *note =
            record_load(arena, &stored__set_aside_note__descriptor,
                        arena_printf(arena, "%s/" NOTE_FILE, folder), &ignored);
        g_clear_error(&ignored);
        Stored__Assignment *assignment =
            record_load(arena, &stored__assignment__descriptor,
                        arena_printf(arena, "%s/" ASSIGNMENT_FILE, folder), &ignored);
        struct stat disk_file = disk_file_status(folder);
        entry->disk_bytes = disk_file.st_size;
        entry->assignment = listing->with_assignments ? assignment : NULL;
        disk->size_bytes = (uint64_t)disk_file.st_blocks * S_BLKSIZE;
        disk->reason = note ? note->reason : "the node's log has the reason";
        if (assignment) {
            disk->tenant = assignment->tenant;
            disk->runner = assignment->name;
            disk->runner_id = assignment->id;
            disk->epoch = assignment->epoch;
        }
    }
    return TRUE;
}

Cluster__SetAsideList *set_aside_list(const Node *node, const Cluster__ListSetAsideRequest *request,
                                      Arena *arena)
{
    Cluster__SetAsideList *list = message_new(arena, &cluster__set_aside_list__descriptor);
    for (GTreeNode *at = g_tree_lower_bound(node->set_aside, request->from);
         at && list->n_entries < MIN(request->limit, LIMIT_LISTED); at = g_tree_node_next(at)) {
        Cluster__SetAsideEntry *entry = message_new(arena, &cluster__set_aside_entry__descriptor);
        entry->disk = message_new(arena, &api__set_aside_disk__descriptor);
        entry->disk->id = arena_strdup(arena, g_tree_node_key(at));
        entry->disk->time_us = time_of(entry->disk->id);
        entry->disk->expire_time_us = expiry_of(node, entry->disk->id);
        message_append(arena, list, entries, entry);
    }
    Listing listing = { .node = node, .list = list, .with_assignments = request->limit == 1, .arena = arena };
    g_autoptr(GError) ignored = NULL;
    loop_offload(read_entries, &listing, &ignored);
    return list;
}

char *set_aside_find(const Node *node, const char *name, GError **error)
{
    if (g_tree_lookup(node->set_aside, name))
        return path_of(node, name);
    g_autofree char *shown = text_excerpt(name);
    error_set(error, ERR_NOT_FOUND, "no disk \"%s\" is set aside there; see `torpor disk list`", shown);
    return NULL;
}

/* ---- Deleting */

gboolean set_aside_discard(Node *node, const char *name, GError **error)
{
    g_autofree char *path = set_aside_find(node, name, error);
    if (!path || !loop_remove_tree(path, error))
        return FALSE;
    log_info("the set-aside disk %s is deleted", name);
    g_tree_remove(node->set_aside, name);
    health_announce(node);
    return TRUE;
}

gboolean set_aside_discard_instance(Node *node, const Cluster__Instance *instance, GError **error)
{
    g_autofree char *start = g_strdup_printf("%s-%" PRIu64 "-", instance->id, instance->epoch);
    GTreeNode *at = g_tree_lower_bound(node->set_aside, start);
    g_autofree char *name = at ? g_strdup(g_tree_node_key(at)) : NULL;
    return !name || !g_str_has_prefix(name, start) || set_aside_discard(node, name, error);
}

static void keep_expiring(void *arg)
{
    Node *node = arg;
    while (coro_sleep(CLAMP((int64_t)node->config->set_aside_retention_ms / 4, 100, EXPIRY_CHECK_MS))) {
        g_autoptr(GPtrArray) expired = g_ptr_array_new_with_free_func(g_free);
        for (GTreeNode *at = g_tree_node_first(node->set_aside); at; at = g_tree_node_next(at))
            if (expiry_of(node, g_tree_node_key(at)) <= g_get_real_time())
                g_ptr_array_add(expired, g_strdup(g_tree_node_key(at)));
        for (guint i = 0; i < expired->len; i++) {
            g_autoptr(GError) error = NULL;
            set_aside_discard(node, expired->pdata[i], &error);
            if (error && !error_is(error, ERR_NOT_FOUND))
                log_warning("delete an expired disk: %s", error->message);
        }
    }
}

void set_aside_start(Node *node)
{
    coro_spawn(keep_expiring, node);
}
