#include "scheduler/state/stamps.h"

static const char *lane_of(const char *key)
{
    if (g_str_has_prefix(key, KEYS_ACCESS))
        return LANE_ACCESS;
    return g_str_has_prefix(key, KEYS_SECRETS) ? LANE_SECRETS : LANE_CATALOG;
}

char *stamp_key(const char *key, Arena *arena)
{
    return key_named(arena, KEYS_STAMPS, lane_of(key), key);
}

Stored__Stamp *stamp_next(const Region *region, const char *key, Arena *arena, GError **error)
{
    const Stored__Stamp *last =
        etcd_get(region->etcd, stamp_key(key, arena), &stored__stamp__descriptor, arena, error);
    if (*error)
        return NULL;
    Stored__Stamp *stamp = message_new(arena, &stored__stamp__descriptor);
    stamp->version = FORMAT_VERSION;
    stamp->time_us = MAX(g_get_real_time(), last ? last->time_us + 1 : 0);
    stamp->region = region->config->region;
    return stamp;
}

gboolean stamp_is_later(const Stored__Stamp *stamp, const Stored__Stamp *other)
{
    if (!other || stamp->time_us != other->time_us)
        return !other || stamp->time_us > other->time_us;
    int order = strcmp(stamp->region, other->region);
    return order ? order > 0 : stamp->upkeep_time_us > other->upkeep_time_us;
}

/* The lane's own key tells those who ask, at little cost, whether there is anything new. */
void stamp_put(Txn *txn, const char *key, const Stored__Stamp *stamp)
{
    g_autoptr(Arena) arena = arena_new();
    txn_put(txn, stamp_key(key, arena), stamp, 0);
    txn_put(txn, arena_printf(arena, KEYS_LANES "%s", lane_of(key)), stamp, 0);
}

gboolean stamp_write(const Region *region, Txn *txn, const char *key, const void *record, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Stamp *stamp = stamp_next(region, key, arena, error);
    if (!stamp)
        return FALSE;
    stamp->is_deleted = !record;
    stamp_put(txn, key, stamp);
    if (record)
        txn_put(txn, key, record, 0);
    else
        txn_delete(txn, key, NULL);
    return TRUE;
}

void stamp_forget(Txn *txn, const char *key)
{
    g_autoptr(Arena) arena = arena_new();
    txn_delete(txn, key, NULL);
    txn_delete(txn, stamp_key(key, arena), NULL);
}

char *stamp_cursor_key(const char *peer, const char *lane, Arena *arena)
{
    return key_named(arena, KEYS_CURSORS, peer, lane);
}

/* A cursor is replaced and not deleted, so that a pass which has begun without one cannot write its own. */
void stamps_follow_again(const Region *region, Txn *txn)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Cursor cursor = STORED__CURSOR__INIT;
    cursor.version = FORMAT_VERSION;
    for (size_t i = 0; i < region->config->n_peers; i++) {
        txn_put(txn, stamp_cursor_key(region->config->peers[i]->name, LANE_SECRETS, arena), &cursor, 0);
        txn_put(txn, stamp_cursor_key(region->config->peers[i]->name, LANE_CATALOG, arena), &cursor, 0);
    }
}
