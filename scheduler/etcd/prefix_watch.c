#include "scheduler/etcd/prefix_watch.h"

#include "scheduler/etcd/mirror.h"

/* The check is not made more often, because etcd counts every key in the range even to return one. */
#define RECHECK_MS 10000

struct PrefixWatch {
    Etcd *etcd;
    const char *prefix;
    gboolean may_have_keys;
    int64_t recheck_at;
};

static void on_reset(void *arg, int64_t revision)
{
    PrefixWatch *watch = arg;
    watch->may_have_keys = TRUE;
    watch->recheck_at = 0;
}

static void on_changed(void *watch, const EtcdPair *pair)
{
    ((PrefixWatch *)watch)->may_have_keys = TRUE;
}

PrefixWatch *prefix_watch_start(Etcd *etcd, const char *prefix)
{
    PrefixWatch *watch = g_memdup2(&(PrefixWatch){ .etcd = etcd, .prefix = prefix }, sizeof *watch);
    mirror_start(etcd, &(Mirror){ .prefix = prefix,
                                  .changes_only = TRUE,
                                  .reset = on_reset,
                                  .changed = on_changed,
                                  .context = watch });
    return watch;
}

gboolean prefix_watch_may_have_keys(PrefixWatch *watch)
{
    if (!watch->may_have_keys || !deadline_passed(watch->recheck_at))
        return watch->may_have_keys;
    g_autoptr(Arena) arena = arena_new();
    EtcdRange range = { .from = watch->prefix, .to = etcd_prefix_end(arena, watch->prefix), .limit = 1 };
    EtcdPage page;
    g_autoptr(GError) ignored = NULL;
    /* This is cleared before the read, since the watch may report a key that the read misses. */
    watch->may_have_keys = FALSE;
    watch->recheck_at = deadline_in(RECHECK_MS);
    if (!etcd_read(watch->etcd, &range, 1, arena, &page, &ignored) || page.count)
        watch->may_have_keys = TRUE;
    return watch->may_have_keys;
}
