/* This scheduler's cache of the tokens and the tenants. It lags etcd by the time that a watch takes, and
 * what it returns lasts until the next yield. */
#pragma once
#include "scheduler/core/rights.h"
#include "scheduler/state/context.h"

typedef struct Access Access;

/* Yields until the cache is complete. */
Access *access_follow(Etcd *etcd);
/* Yields, for a bounded time, until the cache has the write at that revision. */
void access_catch_up(const Access *access, int64_t revision);

/* Returns NULL if there is no token with this id. */
const Stored__Token *access_token(const Access *access, const char *id);
/* Returns a new list of every Stored__Token. */
GList *access_tokens(const Access *access);
/* A tenant's settings. A tenant that has no record has no limits. */
const Api__Tenant *access_tenant(const Access *access, const char *name);

/* ERR_DENIED if the pool is reserved for other tenants. */
gboolean access_check_pool(const Access *access, const char *tenant, const char *pool, GError **error);
/* ERR_DENIED if the tenant is confined to other regions. */
gboolean access_check_region(const Access *access, const char *tenant, const char *region_name,
                             GError **error);

/* Whether the tenant may have runners and records in this region. */
gboolean access_allows_region(const Access *access, const char *tenant, const char *region_name);
