/* Tells whether a prefix may have keys, and costs etcd next to nothing while it has none. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct PrefixWatch PrefixWatch;

/* Yields until etcd answers. The watch lives as long as the process, and so must the prefix. */
PrefixWatch *prefix_watch_start(Etcd *etcd, const char *prefix);
/* Yields. Returns TRUE when in doubt. A new key is noticed with the delay of an etcd watch. */
gboolean prefix_watch_may_have_keys(PrefixWatch *watch);
