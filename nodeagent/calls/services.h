/* What the agent asks a sandbox's init about the template's services. Everything here yields. A service is
 * known by its index in the template. */
#pragma once
#include "nodeagent/sandbox/command.h"
#include "proto/limits.h"

/* A bit for each index. */
typedef uint32_t ServiceSet;
_Static_assert(LIMIT_SERVICES <= 32, "a ServiceSet has a bit for each service");
#define service_bit(index) ((ServiceSet)1 << (index))

/* The index of the service that a command's id names, or -1. An id of WIRE_ID_BYTES needs no NUL. */
int service_index(const char *id);

/* Starts the services that this sandbox has never started. */
gboolean services_start(const char *folder, const Stored__Assignment *assignment, const Sandbox *sandbox,
                        GError **error);
/* Starts a service that has been stopped. A second call with the same generation does nothing. */
gboolean service_restart(const char *folder, const Stored__Assignment *assignment, const Sandbox *sandbox,
                         size_t index, uint32_t generation, GError **error);

typedef struct {
    ServiceSet running;   /* These include the ones that are about to start again after a failure. */
    ServiceSet succeeded; /* They have exited with 0. */
} ServiceStates;

gboolean services_read_states(const char *folder, int64_t deadline, ServiceStates *states, GError **error);

/* Receives one answer to WIRE_WATCH_FAILURES. Returns LIMIT_SERVICES pointers, each of which is NULL unless
 * that service fails at every start. */
Api__ServiceFailure **services_receive_failures(Link *link, Arena *arena, GError **error);
