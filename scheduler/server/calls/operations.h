/* The one table of the public API: who may make each call, and how it is routed. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/core/rights.h"

typedef enum {
    /* The request's `name` is that of an existing runner, and the call goes to that runner's region. */
    ON_RUNNER = 1 << 0,
    STREAMED = 1 << 1, /* It has more requests after the first. */
    /* The call changes nothing, and reads nothing that a runner was sent or has made, so it has no audit
     * event. */
    NOT_AUDITED = 1 << 2,
    NEEDS_UNBOUND_TOKEN = 1 << 3, /* A token that is bound to an owner or to templates is refused. */
    IN_ANY_REGION = 1 << 4,       /* A region serves it even for a tenant that is confined to others. */
    /* If the runner moves to another region, the client resumes the stream there. */
    RESUMED = 1 << 5,
    ADMIN_SEES_ALL = 1 << 6 /* For an admin, the call finds other owners' ephemeral runners too. */
} Trait;

typedef struct {
    const char *method;
    RpcHandler handler;
    unsigned roles, traits;
    const char *stream; /* The replication stream of what the call writes for all regions, or NULL. */
} Operation;

/* The table ends with a row that has no method. */
extern const Operation operations[];

/* NULL for any other method, such as those of health and reflection. */
const Operation *operation_find(const char *method);
/* ERR_DENIED unless the token may make the call. */
gboolean operation_permit(const Operation *operation, const Api__Token *token, GError **error);
