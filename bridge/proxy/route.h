/* Decides where an HTTP request goes and which secrets it gets, and rewrites the request accordingly. */
#pragma once
#include "bridge/guests/loans.h"
#include "bridge/inspect/http.h"
#include "bridge/inspect/meter.h"
#include "common/policy/credential.h"

typedef enum {
    ENTRANCE_PLAIN,       /* HTTP to an allowed host. It never gets a secret. */
    ENTRANCE_TRANSPARENT, /* HTTPS to a credential's host. */
    ENTRANCE_EXPLICIT,    /* http://bridge.torpor/SECRET/PATH. */
} Entrance;

/* A credential that has been injected into a request. */
typedef struct {
    Loan *loan;
    Secret *secret;
    Secret *encoded; /* The Base64 form, for Basic authentication. Otherwise NULL. */
    Secret *header;
} Injection;

/* A zeroed Route is ready for use. */
typedef struct {
    Visit *visit;
    Guest *guest;
    GPtrArray *offered; /* The sandbox's secret leases when the request began. */
    GPtrArray *used;    /* The leases whose secrets the request has got, or is waiting for. */
    HostName host;
    uint16_t port;
    /* The first injected credential, or NULL. After a refusal, the credential that was asked for. */
    const Api__Credential *credential;
    Injection injections[LIMIT_CREDENTIALS];
    size_t injection_count;
    /* Every encoding of the injected secrets, for mask_new(). */
    const char *forms[2 * LIMIT_CREDENTIALS + 1];
    gboolean has_budget, has_ended;
    char *target;
} Route;

/* Wakes the requests that wait for this request's cost to be known. route_clear() does so too. */
void route_end(Route *route);
void route_clear(Route *route);

gboolean route_read_host(const HttpMessage *request, HostName *name, GError **error);
/* Returns whether the sandbox has a credential for that host and port. */
gboolean route_has_credential(const Guest *guest, const char *name, uint16_t port);

/* Checks a request against the rules, and injects its credentials. Yields. The request then points to
 * strings that the route owns. */
gboolean route_request(Route *route, Visit *visit, Entrance entrance, HttpMessage *request, GError **error);
/* Yields. Counts tokens as usage, and against the budgets of the route's credentials. */
void route_charge(const Route *route, Tokens tokens);
/* Yields. Returns FALSE if one of the route's secrets has been deleted, or its budget is spent. */
gboolean route_still_holds(const Route *route);
