/* Tells whether a prefix may have keys, and costs etcd next to nothing while it has none. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct Lookout Lookout;

/* Yields, however long etcd is away. It lives as long as the process, and so must the prefix. */
Lookout *lookout_start(Etcd *etcd, const char *prefix);
/* Yields. TRUE in any doubt. It hears of a new key as late as a mirror does. */
gboolean lookout_sees_keys(Lookout *lookout);
