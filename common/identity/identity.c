#include "common/identity/identity.h"

#include <inttypes.h>

#include "common/base/text.h"

gboolean identity_is_later(const Stored__Identity *a, const Stored__Identity *b)
{
    return a->generation != b->generation ? a->generation > b->generation : a->revision > b->revision;
}

/* A number that cannot be read counts as zero, so an operator can put an object of any name there. */
static Stored__Identity *identity_of_key(const char *key, Arena *arena)
{
    Stored__Identity *identity = message_new(arena, &stored__identity__descriptor);
    const char *id = key + strlen(IDENTITY_FOLDER), *numbers = strchrnul(id, '/');
    char *end = "";
    identity->id = arena_printf(arena, "%.*s", (int)(numbers - id), id);
    identity->generation = *numbers ? g_ascii_strtoll(numbers + 1, &end, 10) : 0;
    identity->revision = *end == '-' ? g_ascii_strtoll(end + 1, NULL, 10) : 0;
    return identity;
}

gboolean identity_read_store(Store *store, const char *id, StoreIdentities *found, Arena *arena,
                             GError **error)
{
    g_autoptr(GArray) items = store_list(store, IDENTITY_FOLDER, error);
    if (!items)
        return FALSE;
    *found = (StoreIdentities){ 0 };
    for (guint i = 0; i < items->len; i++) {
        const Stored__Identity *identity = identity_of_key(g_array_index(items, StoreItem, i).key, arena);
        if (!g_str_equal(identity->id, id))
            found->other_id = identity->id;
        else if (!found->own || identity_is_later(identity, found->own))
            found->own = identity;
    }
    return TRUE;
}

gboolean identity_write_store(Store *store, const Stored__Identity *identity, GError **error)
{
    g_autofree char *key = g_strdup_printf(IDENTITY_FOLDER "%s/%" PRId64 "-%" PRId64, identity->id,
                                           identity->generation, identity->revision);
    return store_put(store, key, binary_from_string(""), error);
}

gboolean identity_tidy_store(Store *store, const Stored__Identity *identity, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) items =
        store_list(store, arena_printf(arena, IDENTITY_FOLDER "%s/", identity->id), error);
    for (guint i = items ? items->len : 0; i--;)
        if (!identity_is_later(identity, identity_of_key(g_array_index(items, StoreItem, i).key, arena)))
            g_array_remove_index_fast(items, i);
    return items && store_delete_items(store, items, error);
}

gboolean identity_fail_for_store(const char *holder, const char *id, const StoreIdentities *found,
                                 GError **error)
{
    if (found->other_id) {
        g_autofree char *other_id = text_excerpt(found->other_id);
        return fail(
            error, ERR_PRECONDITION,
            "%s belongs to cluster %s, but the store belongs to cluster %s. Give each cluster a bucket, "
            "prefix or folder of its own, and check `store` in the config",
            holder, id, other_id);
    }
    return fail(
        error, ERR_PRECONDITION,
        "%s belongs to cluster %s, but the store has no trace of that cluster. Check `store` in the config, "
        "and that its folder is mounted. To go on with a store that has lost its objects, put an empty "
        "object " IDENTITY_FOLDER "%s/0-0 there",
        holder, id, id);
}
