/* The public calls that go into a sandbox: commands, files and ports. Each comes inside a Visit call of the
 * Node service, whose first message the scheduler has checked. Everything here yields. */
#pragma once
#include "common/rpc/rpc.h"
#include "nodeagent/calls/services.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

typedef struct {
    RpcCall *rpc;
    const Sandbox *sandbox;
    const char *folder;
    const Stored__Assignment *assignment;
    int64_t launched_at;        /* When the sandbox was started, if this agent has done that. */
    const MessageType *type;    /* The type of the call's requests. */
    gboolean may_leave_command; /* Set once a command may outlive the call. */
} SandboxCall;

gboolean call_serve(SandboxCall *call, const Cluster__VisitRequest *first, GError **error);

/* The commands that init may list. With their titles cut, they fit one message. */
#define LIMIT_LISTED_COMMANDS (WIRE_RUNNING_COMMANDS + WIRE_ENDED_COMMANDS + LIMIT_SERVICES)

/* Receives the next part of the answer to WIRE_LIST_COMMANDS into `command`, and returns that. Returns NULL,
 * with no error, after the last part. */
WireCommand *commands_receive(Link *link, int64_t deadline, WireCommand *command, Binary *title,
                              GError **error);
/* Whether a command runs that is not a service. TRUE if init does not tell at once. */
gboolean commands_are_running(const char *folder);

/* ---- For the handlers */

/* Sends a response. NULL sends an empty one, which only tells that the request is accepted. */
gboolean call_send(const SandboxCall *call, const void *response, GError **error);
gboolean call_reply(const SandboxCall *call, const void *response);
/* Receives the next request, as rpc_receive() does. */
void *call_receive(const SandboxCall *call, Arena *arena, GError **error);

#define CALL_HANDLER(name) gboolean name(SandboxCall *call, const void *first, GError **error)
CALL_HANDLER(call_exec);
CALL_HANDLER(call_list_commands);
CALL_HANDLER(call_kill_command);
CALL_HANDLER(call_read_file);
CALL_HANDLER(call_write_file);
CALL_HANDLER(call_stat_file);
CALL_HANDLER(call_list_files);
CALL_HANDLER(call_make_folder);
CALL_HANDLER(call_rename_file);
CALL_HANDLER(call_remove_file);
CALL_HANDLER(call_forward);
