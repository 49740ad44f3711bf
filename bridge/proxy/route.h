/* Decides where an HTTP request goes and which secrets it gets, and rewrites the request accordingly. */
#pragma once
#include "bridge/inspect/http_message.h"
#include "bridge/inspect/meter.h"
#include "bridge/sandboxes/flow.h"
#include "bridge/sandboxes/secret_lease.h"
#include "common/policy/credential.h"

typedef enum {
    PROXY_MODE_PLAIN,       /* HTTP to an allowed host. It never gets a secret. */
    PROXY_MODE_TRANSPARENT, /* HTTPS to a credential's host. */
    PROXY_MODE_EXPLICIT,    /* http://bridge.torpor/SECRET/PATH. */
} ProxyMode;

/* A credential that has been injected into a request. */
typedef struct {
    SecretLease *lease;
    SecretText *secret;
    SecretText *encoded; /* The Base64 form, for Basic authentication. Otherwise NULL. */
    SecretText *header;
} Injection;

/* A zeroed Route is ready for use. */
typedef struct {
    Flow *flow;
    BridgeSandbox *sandbox;
    GPtrArray *offered; /* The sandbox's secret leases when the request began. */
    GPtrArray *used;    /* The leases whose secrets the request has got, or is waiting for. */
    HostName host;
    uint16_t port;
    /* The first injected credential, or NULL. After a refusal, the credential that was asked for. */
    const Api__Credential *credential;
    Injection injections[LIMIT_CREDENTIALS];
    size_t injection_count;
    /* Every encoding of the injected secrets, for mask_new(). */
    const char *patterns[2 * LIMIT_CREDENTIALS + 1];
    gboolean has_budget, has_ended;
    char *target;
} Route;

/* Wakes the requests that wait for this request's cost to be known. route_clear() does so too. */
void route_end(Route *route);
void route_clear(Route *route);

/* Reads the name in the request's Host header. */
gboolean route_read_host(const HttpMessage *request, HostName *name, GError **error);
/* Returns whether the sandbox has a credential for that host and port. */
gboolean route_has_credential(const BridgeSandbox *sandbox, const char *name, uint16_t port);

/* Checks a request against the rules, and injects its credentials. Yields. The request then points to
 * strings that the route owns. */
gboolean route_request(Route *route, Flow *flow, ProxyMode mode, HttpMessage *request, GError **error);
/* Yields. Counts tokens as usage, and against the budgets of the route's credentials. */
void route_charge(const Route *route, Tokens tokens);
/* Yields. Returns FALSE if one of the route's secrets has been deleted, or its budget is spent. */
gboolean route_is_still_valid(const Route *route);
