/* The public calls that go into a sandbox: commands, files and ports. Each comes inside a Visit call of the
 * Node service, whose first message the scheduler has checked. Everything here yields. */
#pragma once
#include "common/rpc/rpc.h"
#include "nodeagent/visits/services.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

typedef struct {
    RpcCall *call;
    const Cgroups *cgroups;
    const char *folder;
    const Stored__Assignment *assignment;
    int64_t launched_at;        /* When the sandbox was started, if this agent has done that. */
    const MessageType *type;    /* Of its requests. */
    gboolean may_leave_command; /* Set once a command may outlive the call. */
} Visit;

gboolean visit_serve(Visit *visit, const Cluster__VisitRequest *first, GError **error);

/* The commands that init may list. With their titles cut, they fit one message. */
#define LIMIT_LISTED_COMMANDS (WIRE_RUNNING_COMMANDS + WIRE_ENDED_COMMANDS + LIMIT_SERVICES)

/* Receives the next part of the answer to WIRE_LIST_COMMANDS. FALSE with no error after the last. */
gboolean commands_receive(Link *link, int64_t deadline, WireCommand *command, Binary *title, GError **error);
/* Whether a command runs that is not a service. TRUE if init does not tell at once. */
gboolean commands_are_running(const char *folder);

/* ---- For the handlers */

/* With NULL, an empty response, which only tells that the request is taken. */
gboolean visit_send(const Visit *visit, const void *response, GError **error);
gboolean visit_reply(const Visit *visit, const void *response);
/* As rpc_receive(). */
void *visit_receive(const Visit *visit, Arena *arena, GError **error);

#define VISIT_HANDLER(name) gboolean name(Visit *visit, const void *first, GError **error)
VISIT_HANDLER(visit_exec);
VISIT_HANDLER(visit_list_commands);
VISIT_HANDLER(visit_kill_command);
VISIT_HANDLER(visit_read_file);
VISIT_HANDLER(visit_write_file);
VISIT_HANDLER(visit_stat_file);
VISIT_HANDLER(visit_list_files);
VISIT_HANDLER(visit_make_folder);
VISIT_HANDLER(visit_rename_file);
VISIT_HANDLER(visit_remove_file);
VISIT_HANDLER(visit_forward);
