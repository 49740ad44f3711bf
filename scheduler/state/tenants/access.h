/* This scheduler's picture of the tokens and the tenants. It lags etcd by the time that a watch takes, and
 * what it returns lasts until the next yield. */
#pragma once
#include "scheduler/core/rights.h"
#include "scheduler/state/context.h"

typedef struct Access Access;

/* Yields until the picture is complete. */
Access *access_follow(Etcd *etcd);
/* Yields, for a bounded time, until it has a write. */
void access_catch_up(const Access *access, int64_t revision);

/* Or NULL. */
const Stored__Token *access_token(const Access *access, const char *id);
/* Of Stored__Token. */
GList *access_tokens(const Access *access);
/* One that has no record has no limits. */
const Api__Tenant *access_tenant(const Access *access, const char *name);

/* Both are ERR_DENIED. */
gboolean access_check_pool(const Access *access, const char *tenant, const char *pool, GError **error);
gboolean access_check_region(const Access *access, const char *tenant, const char *region_name,
                             GError **error);

/* Whether the tenant may have runners and records in this region. */
gboolean access_allows_region(const Access *access, const char *tenant, const char *region_name);
