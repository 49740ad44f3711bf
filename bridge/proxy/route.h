/* Decides where an HTTP request goes and with which secret, and rewrites it so. */
#pragma once
#include "bridge/guests/loans.h"
#include "bridge/inspect/http.h"

typedef enum {
    ENTRANCE_PLAIN,       /* HTTP to an allowed host. It never gets a secret. */
    ENTRANCE_TRANSPARENT, /* HTTPS to a credential's host. */
    ENTRANCE_EXPLICIT,    /* http://bridge.torpor/SECRET/PATH. */
} Entrance;

/* A zeroed one is ready for use. */
typedef struct {
    HostName host;
    uint16_t port;
    const Api__Credential *credential; /* Or NULL. After a refusal, the one that was asked for. */
    size_t index;
    Secret *secret;
    Secret *encoded; /* For Basic authentication. */
    Secret *header;
    char *target;
} Route;

void route_clear(Route *route);

/* Whether the guest has a credential for that name and port. */
gboolean route_has_credential(const Guest *guest, const char *name, uint16_t port);

/* Yields. The request then borrows from the route. */
gboolean route_request(Route *route, Visit *visit, Entrance entrance, HttpMessage *request, GError **error);
