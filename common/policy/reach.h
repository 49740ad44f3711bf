/* What the operator lets tenants reach, whatever their rules say. */
#pragma once
#include "common/base/message.h"
#include "common/policy/rule.h"
#include "torpor/config/v1/config.pb-c.h"

typedef struct {
    Range *list;
    size_t count;
} Ranges;

typedef struct {
    Ranges allowed_private, denied;
} Reach;

/* `config` may be NULL. */
gboolean reach_init(Reach *reach, const Config__Egress *config, Arena *arena, GError **error);

/* NULL if the range may be reached, but for any of reach_boundaries() that lie inside it; otherwise why not.
 * `is_own` says that it belongs to this host. Pure. */
const char *reach_refusal(const Reach *reach, Range range, gboolean is_own);
/* Of Range: all that can have a verdict other than that of the range around them. */
GArray *reach_boundaries(const Reach *reach);
/* Whether no config can open the range: loopback, link-local, multicast and clouds' metadata services. */
gboolean reach_is_forbidden(Range range);

/* reach_refusal(), with this host's addresses as they were at most a second ago. */
const char *reach_vet(const Reach *reach, Address address);
