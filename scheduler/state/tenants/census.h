/* Estimates what each tenant holds in etcd. It reads one page of each kind of a tenant's keys, and only
 * counts the rest, so its cost does not grow with what a tenant has stored. */
#pragma once
#include "scheduler/etcd/etcd.h"

typedef struct Census Census;

/* Yields. `record_bytes` is what all records take in etcd's file. */
Census *census_take(Etcd *etcd, int64_t record_bytes, GError **error);
void census_free(Census *census);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Census, census_free)

int64_t census_tenant_bytes(const Census *census, const char *tenant);
/* What the keys of all tenants come to. Other keys, and the overhead of etcd's file, are left out. */
int64_t census_total_bytes(const Census *census);
