/* Before version 3.6, etcd tells its quota only on the metrics page of its client port. */
#pragma once
#include "scheduler/etcd/etcd.h"

/* Yields. Returns the quota of one member in bytes, which is negative if it has none, or zero on failure. */
int64_t quota_metric_fetch(const Config__Etcd *config, size_t member, GError **error);
