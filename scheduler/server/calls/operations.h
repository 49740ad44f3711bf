/* The one table of the public API: who may make each call, and how it is routed. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/core/rights.h"

typedef enum {
    ON_RUNNER = 1 << 0, /* Its `name` is that of a runner that exists. */
    STREAMED = 1 << 1,  /* It has more requests after the first. */
    NOT_AUDITED =
        1
        << 2, /* It changes nothing, and reads nothing that a runner was sent or has made: no audit event. */
    NEEDS_UNBOUND_TOKEN = 1 << 3, /* A token that is bound to an owner or to templates is refused. */
    IN_ANY_REGION = 1 << 4,       /* A region serves it even for a tenant that is confined to others. */
    RESUMED = 1 << 5,             /* If its runner leaves, the client goes on from where it is. */
    ADMIN_SEES_ALL = 1 << 6       /* For an admin, it reaches other owners' ephemeral runners too. */
} Trait;

typedef struct {
    const char *method;
    RpcHandler handler;
    unsigned roles, traits;
    const char *stream; /* Of what it writes for all regions, or NULL. */
} Operation;

/* Ended by an empty one. */
extern const Operation operations[];

/* NULL for any other method, such as those of health and reflection. */
const Operation *operation_find(const char *method);
/* ERR_DENIED. */
gboolean operation_permit(const Operation *operation, const Api__Token *token, GError **error);
