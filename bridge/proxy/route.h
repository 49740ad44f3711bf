/* Decides where an HTTP request goes and with which secret, and rewrites it so. */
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

/* A credential that a request has got. */
typedef struct {
    Loan *loan;
    Secret *secret;
    Secret *encoded; /* For Basic authentication. */
    Secret *header;
} Injection;

/* A zeroed one is ready for use. */
typedef struct {
    Visit *visit;
    Guest *guest;
    GPtrArray *offered; /* The guest's loans as the request began. */
    GPtrArray *used;    /* Those of them that it has got, or waits for. */
    HostName host;
    uint16_t port;
    const Api__Credential *credential; /* The first, or NULL. After a refusal, the one that was asked for. */
    Injection injections[LIMIT_CREDENTIALS];
    size_t injection_count;
    const char *forms[2 * LIMIT_CREDENTIALS + 1]; /* Of all the secrets, for a Mask. */
    gboolean has_budget, has_ended;
    char *target;
} Route;

/* Lets requests go on that wait for this one's cost to be known. Clearing does that too. */
void route_end(Route *route);
void route_clear(Route *route);

gboolean route_read_host(const HttpMessage *request, HostName *name, GError **error);
/* Whether the guest has a credential for that name and port. */
gboolean route_has_credential(const Guest *guest, const char *name, uint16_t port);

/* Yields. The request then borrows from the route. */
gboolean route_request(Route *route, Visit *visit, Entrance entrance, HttpMessage *request, GError **error);
/* Yields. Counts tokens as usage, and against the budgets of the route's credentials. */
void route_charge(const Route *route, Tokens tokens);
/* Yields. FALSE if one of its secrets has been deleted, or its budget is spent. */
gboolean route_still_holds(const Route *route);
