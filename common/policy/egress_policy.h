/* The addresses that the operator lets tenants connect to, whatever the tenants' own rules say. */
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
} EgressPolicy;

/* `config` may be NULL. */
gboolean egress_policy_init(EgressPolicy *policy, const Config__Egress *config, Arena *arena, GError **error);

/* Returns why the range is refused, or NULL if it is allowed. The answer does not cover those of
 * egress_policy_boundaries() that lie inside the range. `is_own` says that the range belongs to this host.
 * This does no I/O. */
const char *egress_policy_refusal(const EgressPolicy *policy, Range range, gboolean is_own);
/* Returns every Range whose verdict can differ from that of the range around it. */
GArray *egress_policy_boundaries(const EgressPolicy *policy);
/* Whether no config can allow the range: loopback, link-local, multicast and clouds' metadata services. */
gboolean egress_policy_is_forbidden(Range range);

/* Like egress_policy_refusal(), for one address. It uses this host's addresses as they were at most a second
 * ago. */
const char *egress_policy_check_address(const EgressPolicy *policy, Address address);
