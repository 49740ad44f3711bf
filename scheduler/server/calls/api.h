/* The handlers of the public API, and what they share. Each gets the SchedulerContext, and rpc_caller() is
 * the tenant. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/core/rights.h"
#include "scheduler/server/calls/operations.h"
#include "scheduler/state/runners/handle.h"
#include "torpor/cluster/v1/peer.pb-c.h"

/* The tenant and the caller that the admin token stands for. */
#define ADMIN_TENANT FIRST_TENANT
#define ADMIN_CALLER "admin"

#define API_HANDLER(name) gboolean name(RpcCall *call, void *context, GError **error)

/* runner_api/api_runners.c */
API_HANDLER(api_create_runner);
API_HANDLER(api_delete_runner);
API_HANDLER(api_get_runner);
API_HANDLER(api_hibernate_runner);
API_HANDLER(api_wake_runner);
API_HANDLER(api_fork_runner);
API_HANDLER(api_rewind_runner);
API_HANDLER(api_list_runners);
API_HANDLER(api_rebase_runner);

/* runner_api/api_mailbox.c */
API_HANDLER(api_send);
API_HANDLER(api_cancel);
API_HANDLER(api_read_log);
API_HANDLER(api_read_output);

/* runner_api/api_timers.c */
API_HANDLER(api_create_timer);
API_HANDLER(api_list_timers);
API_HANDLER(api_delete_timer);

/* runner_api/api_commands.c */
API_HANDLER(api_exec);
API_HANDLER(api_list_commands);
API_HANDLER(api_kill_command);

/* runner_api/api_files.c */
API_HANDLER(api_read_file);
API_HANDLER(api_write_file);
API_HANDLER(api_stat_file);
API_HANDLER(api_list_files);
API_HANDLER(api_make_folder);
API_HANDLER(api_rename_file);
API_HANDLER(api_remove_file);

/* runner_api/api_ports.c */
API_HANDLER(api_forward);

/* runner_api/api_snapshots.c */
API_HANDLER(api_create_snapshot);
API_HANDLER(api_list_snapshots);
API_HANDLER(api_delete_snapshot);

/* runner_api/api_swaps.c */
API_HANDLER(api_swap_runner);
API_HANDLER(api_pin_runner);

/* runner_api/api_egress.c */
API_HANDLER(api_get_egress);
API_HANDLER(api_update_egress);

/* tenant_api/api_access.c */
API_HANDLER(api_create_token);
API_HANDLER(api_list_tokens);
API_HANDLER(api_revoke_token);
API_HANDLER(api_apply_tenant);
API_HANDLER(api_list_tenants);

/* tenant_api/api_audit.c */
API_HANDLER(api_read_audit);
API_HANDLER(api_get_usage);

/* tenant_api/api_code.c */
API_HANDLER(api_push_code);
API_HANDLER(api_list_code);

/* tenant_api/api_images.c */
API_HANDLER(api_import_image);
API_HANDLER(api_list_images);
API_HANDLER(api_delete_image);

/* tenant_api/api_lifecycle.c */
API_HANDLER(api_read_lifecycle);

/* tenant_api/api_overview.c */
API_HANDLER(api_get_overview);

/* tenant_api/api_rollouts.c */
API_HANDLER(api_start_rollout);
API_HANDLER(api_get_rollout);
API_HANDLER(api_undo_rollout);

/* tenant_api/api_secrets.c */
API_HANDLER(api_set_secret);
API_HANDLER(api_list_secrets);
API_HANDLER(api_delete_secret);
API_HANDLER(api_get_signing_keys);

/* tenant_api/api_store.c */
API_HANDLER(api_check_store);
API_HANDLER(api_collect_garbage);

/* tenant_api/api_templates.c */
API_HANDLER(api_apply_template);
API_HANDLER(api_get_template);
API_HANDLER(api_list_templates);
API_HANDLER(api_delete_template);

/* cluster_api/api_disks.c */
API_HANDLER(api_list_set_aside_disks);
API_HANDLER(api_discard_disk);
API_HANDLER(api_recover_disk);

/* cluster_api/api_nodes.c */
API_HANDLER(api_list_nodes);
API_HANDLER(api_get_node);
API_HANDLER(api_cordon_node);
API_HANDLER(api_uncordon_node);
API_HANDLER(api_drain_nodes);
API_HANDLER(api_remove_node);

/* cluster_api/api_regions.c */
API_HANDLER(api_move_runner);
API_HANDLER(api_list_regions);

/* cluster_api/api_trust.c */
API_HANDLER(api_create_join_token);
API_HANDLER(api_join_node);
API_HANDLER(api_renew_certificate);
API_HANDLER(api_rotate_master_key);

/* In api_runners.c: describes a runner for a client. The result borrows from the record. `mailbox` may be
 * NULL. */
Api__Runner *api_describe_runner(const SchedulerContext *context, const Stored__Runner *record,
                                 const Stored__Mailbox *mailbox, Arena *arena);
/* In api_runners.c: replies with the runner, and releases the view. Returns FALSE for a NULL view, so that a
 * handler can pass on the result of a call that has failed. */
gboolean api_reply_with_runner(RpcCall *call, const SchedulerContext *context, RunnerView *taken);

/* What authentication and routing have found out about a call. */
typedef struct {
    Cluster__Caller caller; /* It has a region only if another scheduler has forwarded the call. */
    void *request;          /* The request, or the first of a stream. */
    AccessScope scope;    /* Which runners the caller may find. The router sets it before any handler runs. */
    gboolean skips_audit; /* The call is to get no audit event from this scheduler, or has got one. */
    gboolean is_counted;  /* See call_limits.h. */
} CallContext;

CallContext *api_call_context(RpcCall *call);
#define api_token(call) ((const Api__Token *)api_call_context(call)->caller.token)

/* The api_note functions, in call_audit.c, add to the call's audit event. */
void api_note_target(RpcCall *call, const char *target, const char *owner);
void api_note_name(RpcCall *call, const char *runner_name);
void api_note_runner(RpcCall *call, const Stored__Runner *runner);
/* Adds words to the event's detail. `label` may be NULL. */
void api_note_words(RpcCall *call, const char *label, char *const *words, size_t count);
void api_note_number(RpcCall *call, const char *label, uint64_t number);
/* Records the event now, for a stream that may stay open for long. */
void api_note_begun(RpcCall *call, const SchedulerContext *context);
/* Records the event of a call that has ended, unless it needs none. `operation` is NULL for a method outside
 * the API. */
void api_finished(RpcCall *call, const SchedulerContext *context, const Operation *operation,
                  const GError *error);

/* api.c */
/* Checks the name, notes it for the audit event, and opens the caller's runner within the caller's scope. */
RunnerHandle *api_open_runner(RpcCall *call, SchedulerContext *context, const char *name, GError **error);
/* Opens a name without the caller's scope, since the name of a runner that the caller cannot see is still
 * taken. It is for routing and for creating: check rights_see() before anything of that runner reaches the
 * caller. */
RunnerHandle *api_open_name_unscoped(RpcCall *call, SchedulerContext *context, const char *name,
                                     GError **error);

/* As rpc_receive(), for a call that holds a transfer slot. A call that sends nothing for a minute is
 * cancelled, which frees the slot. */
void *api_receive_promptly(RpcCall *call, Arena *arena, GError **error);

/* pages.c */
typedef struct {
    void **records;
    size_t n_records;
    char *next_token;
} Listing;

/* A page ends past this size. With one more record, it is still well inside gRPC's 4 MiB. */
#define LIMIT_PAGE_BYTES (2 << 20)
/* The page token that follows a list's built-in item. It sorts before every name. */
#define TOKEN_AFTER_BUILT_IN "!"

uint32_t api_page_size(uint32_t requested);
/* Yields. Reads one page of the records in a folder of etcd. */
gboolean api_list_folder(RpcCall *call, const SchedulerContext *context, const char *folder,
                         const MessageType *type, uint32_t page_size, const char *token, Listing *listing,
                         GError **error);
/* Yields. Reads one page of the caller's tenant's records under a prefix. */
gboolean api_list(RpcCall *call, const SchedulerContext *context, const char *prefix, const MessageType *type,
                  uint32_t page_size, const char *token, Listing *listing, GError **error);
