#include "scheduler/daemon/held_store.h"

#include "common/store/backend.h"

typedef struct {
    Store store;
    Store *real;
} HeldStore;

static Store *real(Store *held)
{
    return ((HeldStore *)held)->real;
}

static gboolean put(Store *held, const char *key, Binary data, GError **error)
{
    return real(held)->put(real(held), key, data, error);
}

static GBytes *get(Store *held, const char *key, StoreRange range, GError **error)
{
    return real(held)->get(real(held), key, range, error);
}

static gboolean refuse(Store *held, const char *key, GError **error)
{
    return fail(error, ERR_ABORTED, "the scheduler's config has hold_deletions");
}

static gboolean list(Store *held, const char *prefix, gboolean folders, GArray *items, GError **error)
{
    return real(held)->list(real(held), prefix, folders, items, error);
}

static void release(Store *held)
{
    store_free(real(held));
    g_free(held);
}

Store *held_store_new(Store *store)
{
    return g_memdup2(
        &(HeldStore){ .store = { .put = put, .get = get, .remove = refuse, .list = list, .free = release },
                      .real = store },
        sizeof(HeldStore));
}
