#include "scheduler/state/cluster/versions.h"

static const char *stream_of(const char *key)
{
    if (g_str_has_prefix(key, KEYS_ACCESS))
        return STREAM_ACCESS;
    return g_str_has_prefix(key, KEYS_SECRETS) ? STREAM_SECRETS : STREAM_CATALOG;
}

char *version_key(const char *key, Arena *arena)
{
    return key_named(arena, KEYS_VERSIONS, stream_of(key), key);
}

Stored__Stamp *version_next(const SchedulerContext *context, const char *key, Arena *arena, GError **error)
{
    const Stored__Stamp *last =
        etcd_get(context->etcd, version_key(key, arena), &stored__stamp__descriptor, arena, error);
    if (*error)
        return NULL;
    Stored__Stamp *stamp = message_new(arena, &stored__stamp__descriptor);
    stamp->version = FORMAT_VERSION;
    stamp->time_us = MAX(g_get_real_time(), last ? last->time_us + 1 : 0);
    stamp->region = context->config->region;
    return stamp;
}

gboolean version_is_later(const Stored__Stamp *stamp, const Stored__Stamp *other)
{
    if (!other || stamp->time_us != other->time_us)
        return !other || stamp->time_us > other->time_us;
    int order = strcmp(stamp->region, other->region);
    return order ? order > 0 : stamp->upkeep_time_us > other->upkeep_time_us;
}

/* The stream's own key tells other regions, at little cost, whether anything is new. */
void version_put(Txn *txn, const char *key, const Stored__Stamp *stamp)
{
    g_autoptr(Arena) arena = arena_new();
    txn_put(txn, version_key(key, arena), stamp, 0);
    txn_put(txn, arena_printf(arena, KEYS_STREAMS "%s", stream_of(key)), stamp, 0);
}

gboolean version_write(const SchedulerContext *context, Txn *txn, const char *key, const void *record,
                       GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Stamp *stamp = version_next(context, key, arena, error);
    if (!stamp)
        return FALSE;
    stamp->is_deleted = !record;
    version_put(txn, key, stamp);
    if (record)
        txn_put(txn, key, record, 0);
    else
        txn_delete(txn, key, NULL);
    return TRUE;
}

void version_forget(Txn *txn, const char *key)
{
    g_autoptr(Arena) arena = arena_new();
    txn_delete(txn, key, NULL);
    txn_delete(txn, version_key(key, arena), NULL);
}

char *version_cursor_key(const char *peer, const char *stream, Arena *arena)
{
    return key_named(arena, KEYS_CURSORS, peer, stream);
}

/* A cursor is replaced and not deleted, so that a pass which has begun without one cannot write its own. */
void versions_follow_again(const SchedulerContext *context, Txn *txn)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Cursor cursor = STORED__CURSOR__INIT;
    cursor.version = FORMAT_VERSION;
    for (size_t i = 0; i < context->config->n_peers; i++) {
        txn_put(txn, version_cursor_key(context->config->peers[i]->name, STREAM_SECRETS, arena), &cursor, 0);
        txn_put(txn, version_cursor_key(context->config->peers[i]->name, STREAM_CATALOG, arena), &cursor, 0);
    }
}
