/* What a token stands for, as pure functions. */
#pragma once
#include "common/base/error.h"
#include "torpor/stored/v1/records.pb-c.h"

/* The admins of this tenant run the cluster. */
#define FIRST_TENANT "default"

/* A token has one or more of these roles, and a call needs any one of the roles that it lists. */
typedef enum {
    AS_ADMIN = 1 << 0,
    AS_OPERATOR = 1 << 1,
    AS_APP = 1 << 2,
    AS_AUDITOR = 1 << 3,
    AS_CLUSTER_ADMIN = 1 << 4,
    UNAUTHENTICATED = 1 << 5, /* The call needs no token. */
} Role;

/* The token's roles, as a set of Role. */
unsigned rights_of(const Api__Token *token);
/* Whether the token is bound to an owner or to templates. */
gboolean rights_are_bound(const Api__Token *token);
/* Whether the token may use the template. */
gboolean rights_have_template(const Api__Token *token, const char *template_name);
/* Whether the token can see this runner of its tenant. To the token, no other runners exist. */
gboolean rights_see(const Api__Token *token, const Stored__Runner *runner);
/* Sets an empty *owner to the token's owner. ERR_DENIED if the token is bound to another owner. */
gboolean rights_resolve_owner(const Api__Token *token, char **owner, GError **error);

/* Which runners a lookup may find. Whoever opens a runner by its name has to state one. */
typedef struct {
    const Api__Token *token; /* Only the runners that this token can see. NULL if `sees_all` is set. */
    gboolean sees_all;       /* Every runner of the tenant. A scope with neither this nor a token is a bug. */
    const char *runner_id;   /* Unless it is NULL or empty, only the runner with this id. */
} AccessScope;

/* The scope of the scheduler's own work, and of the calls of nodes and of other regions. */
#define SCOPE_ALL_RUNNERS ((AccessScope){ .sees_all = TRUE })

/* ERR_INVALID unless a new token's fields are valid, and suit its role. */
gboolean rights_check_token(const Api__Token *token, uint64_t ttl_ms, GError **error);
/* ERR_INVALID unless a tenant's settings are valid. */
gboolean rights_check_tenant(const Api__Tenant *tenant, GError **error);
