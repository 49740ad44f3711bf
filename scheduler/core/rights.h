/* What a token stands for, as pure functions. */
#pragma once
#include "common/base/error.h"
#include "torpor/stored/v1/records.pb-c.h"

/* Its admins run the cluster. */
#define FIRST_TENANT "default"

/* A token has one or more of these, and a call needs any of its own. */
typedef enum {
    AS_ADMIN = 1 << 0,
    AS_OPERATOR = 1 << 1,
    AS_APP = 1 << 2,
    AS_AUDITOR = 1 << 3,
    AS_CLUSTER_ADMIN = 1 << 4,
    UNAUTHENTICATED = 1 << 5, /* It needs no token. */
} Role;

unsigned rights_of(const Api__Token *token);
/* Whether it is bound to an owner or to templates. */
gboolean rights_are_bound(const Api__Token *token);
gboolean rights_have_template(const Api__Token *token, const char *template_name);
/* Whether it can see a runner of its tenant. For the token, no other exists. */
gboolean rights_see(const Api__Token *token, const Stored__Runner *runner);
/* Gives *owner the token's, if it is empty. ERR_DENIED if it is another. */
gboolean rights_resolve_owner(const Api__Token *token, char **owner, GError **error);

/* Which runners a lookup may find. Whoever opens a runner by its name has to state one. */
typedef struct {
    const Api__Token *token; /* Only the runners that this token can see. NULL if `sees_all` is set. */
    gboolean sees_all;       /* Every runner of the tenant. A scope with neither this nor a token is a bug. */
    const char *runner_id;   /* Unless it is NULL or empty, only the runner with this id. */
} AccessScope;

/* The scope of the scheduler's own work, and of the calls of nodes and of other regions. */
#define SCOPE_ALL_RUNNERS ((AccessScope){ .sees_all = TRUE })

gboolean rights_check_token(const Api__Token *token, uint64_t ttl_ms, GError **error);
gboolean rights_check_tenant(const Api__Tenant *tenant, GError **error);
