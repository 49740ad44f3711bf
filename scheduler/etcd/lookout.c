#include "scheduler/etcd/lookout.h"

#include "scheduler/etcd/mirror.h"

/* To answer a read of one key, etcd counts all in its range. */
#define RECHECK_MS 10000

struct Lookout {
    Etcd *etcd;
    const char *prefix;
    gboolean sees_keys;
    int64_t recheck_at;
};

static void on_reset(void *arg, int64_t revision)
{
    Lookout *lookout = arg;
    lookout->sees_keys = TRUE;
    lookout->recheck_at = 0;
}

static void on_changed(void *lookout, const EtcdPair *pair)
{
    ((Lookout *)lookout)->sees_keys = TRUE;
}

Lookout *lookout_start(Etcd *etcd, const char *prefix)
{
    Lookout *lookout = g_memdup2(&(Lookout){ etcd, prefix }, sizeof *lookout);
    mirror_start(etcd, &(Mirror){ prefix, .changes_only = TRUE, on_reset, on_changed, lookout });
    return lookout;
}

gboolean lookout_sees_keys(Lookout *lookout)
{
    if (!lookout->sees_keys || !deadline_passed(lookout->recheck_at))
        return lookout->sees_keys;
    g_autoptr(Arena) arena = arena_new();
    EtcdRange range = { lookout->prefix, etcd_prefix_end(arena, lookout->prefix), 1 };
    EtcdPage page;
    lookout->sees_keys = FALSE; /* First, since the watch may tell of a key that the read has missed. */
    lookout->recheck_at = deadline_in(RECHECK_MS);
    if (!etcd_read(lookout->etcd, &range, 1, arena, &page, NULL) || page.count)
        lookout->sees_keys = TRUE;
    return lookout->sees_keys;
}
