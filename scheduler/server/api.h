/* The handlers of the public API. Their context is the Region, and their caller is a tenant. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/core/rights.h"
#include "scheduler/state/entry.h"
#include "torpor/cluster/v1/peer.pb-c.h"

/* Whom the admin token stands for. */
#define ADMIN_TENANT FIRST_TENANT
#define ADMIN_CALLER "admin"

#define API_HANDLER(name) gboolean name(RpcCall *call, void *region, GError **error)

/* api_runners.c */
API_HANDLER(api_create_runner);
API_HANDLER(api_delete_runner);
API_HANDLER(api_get_runner);
API_HANDLER(api_hibernate_runner);
API_HANDLER(api_wake_runner);
API_HANDLER(api_fork_runner);
API_HANDLER(api_rewind_runner);
/* Yields. One page of this region's. */
gboolean api_list_own_runners(RpcCall *call, const Region *region, const Api__ListRunnersRequest *request,
                              Api__ListRunnersResponse *response, GError **error);
/* It borrows from the record. `mailbox` may be NULL. */
Api__Runner *api_describe_runner(const Region *region, const Stored__Runner *record,
                                 const Stored__Mailbox *mailbox, Arena *arena);
/* Takes the view, which is NULL after an error. */
gboolean api_reply_with_runner(RpcCall *call, const Region *region, View *taken);

/* api_nodes.c */
API_HANDLER(api_list_nodes);
API_HANDLER(api_get_node);
API_HANDLER(api_cordon_node);
API_HANDLER(api_uncordon_node);
API_HANDLER(api_drain_nodes);
API_HANDLER(api_remove_node);

/* api_disks.c */
API_HANDLER(api_list_set_aside_disks);
API_HANDLER(api_recover_disk);
API_HANDLER(api_discard_disk);

/* api_overview.c */
API_HANDLER(api_get_overview);

/* api_lifecycle.c */
API_HANDLER(api_read_lifecycle);

/* api_mailbox.c */
API_HANDLER(api_send);
API_HANDLER(api_cancel);
API_HANDLER(api_read_log);
API_HANDLER(api_create_timer);
API_HANDLER(api_list_timers);
API_HANDLER(api_delete_timer);

/* api_snapshots.c */
API_HANDLER(api_create_snapshot);
API_HANDLER(api_list_snapshots);
API_HANDLER(api_delete_snapshot);
API_HANDLER(api_check_store);
API_HANDLER(api_collect_garbage);

/* api_swaps.c */
API_HANDLER(api_swap_runner);
API_HANDLER(api_pin_runner);
API_HANDLER(api_read_output);
API_HANDLER(api_start_rollout);
API_HANDLER(api_get_rollout);
API_HANDLER(api_undo_rollout);

/* api_commands.c */
API_HANDLER(api_exec);
API_HANDLER(api_list_commands);
API_HANDLER(api_kill_command);

/* api_files.c */
API_HANDLER(api_read_file);
API_HANDLER(api_write_file);
API_HANDLER(api_stat_file);
API_HANDLER(api_list_files);
API_HANDLER(api_make_folder);
API_HANDLER(api_rename_file);
API_HANDLER(api_remove_file);

/* api_ports.c */
API_HANDLER(api_forward);

/* api_images.c */
API_HANDLER(api_import_image);
API_HANDLER(api_list_images);
API_HANDLER(api_delete_image);
API_HANDLER(api_rebase_runner);

/* api_catalog.c */
API_HANDLER(api_push_code);
API_HANDLER(api_list_code);
API_HANDLER(api_apply_template);
API_HANDLER(api_get_template);
API_HANDLER(api_list_templates);
API_HANDLER(api_delete_template);

/* api_egress.c */
API_HANDLER(api_get_egress);
API_HANDLER(api_update_egress);
API_HANDLER(api_set_secret);
API_HANDLER(api_list_secrets);
API_HANDLER(api_delete_secret);
API_HANDLER(api_get_signing_keys);

/* api_audit.c */
API_HANDLER(api_read_audit);
API_HANDLER(api_get_usage);

/* api_access.c */
API_HANDLER(api_create_token);
API_HANDLER(api_list_tokens);
API_HANDLER(api_revoke_token);
API_HANDLER(api_apply_tenant);
API_HANDLER(api_list_tenants);

/* api_regions.c */
API_HANDLER(api_list_runners);
API_HANDLER(api_move_runner);
API_HANDLER(api_list_regions);

/* What the gate has found out about a call. */
typedef struct {
    Cluster__Caller caller; /* It has a region only if another scheduler has forwarded the call. */
    void *request;          /* The first, if there are several. */
    gboolean is_unrecorded; /* It is to have no audit event here. */
    gboolean is_counted;    /* See shares.h. */
} Pass;

Pass *api_pass(RpcCall *call);
#define api_token(call) ((const Api__Token *)api_pass(call)->caller.token)

/* api_notes.c: these add to the call's audit event. */
void api_note_target(RpcCall *call, const char *target, const char *owner);
void api_note_name(RpcCall *call, const char *runner_name);
void api_note_runner(RpcCall *call, const Stored__Runner *runner);
/* `label` may be NULL. */
void api_note_words(RpcCall *call, const char *label, char *const *words, size_t count);
void api_note_number(RpcCall *call, const char *label, uint64_t number);
/* Records it now, for a stream that may last. */
void api_note_begun(RpcCall *call, const Region *region);
void api_finished(RpcCall *call, void *region, const GError *error);

/* api.c */
/* The caller's runner of that name, if it is a valid one. */
Entry *api_open_entry(RpcCall *call, Region *region, const char *name, GError **error);

/* As rpc_receive(), for a call that has a turn: one that stands still is cancelled, and so gives that up. */
void *api_receive_promptly(RpcCall *call, Arena *arena, GError **error);

/* api_pages.c */
typedef struct {
    void **records;
    size_t n_records;
    char *next_token;
} Listing;

/* With one more record, still well inside gRPC's 4 MiB. */
#define LIMIT_PAGE_BYTES (2 << 20)
/* Sorts before every name. */
#define TOKEN_AFTER_BUILT_IN "!"

uint32_t api_page_size(uint32_t requested);
/* Both yield. One page of the records in a folder, or of the caller's under a prefix. */
gboolean api_list_folder(RpcCall *call, const Region *region, const char *folder, const MessageType *type,
                         uint32_t page_size, const char *token, Listing *listing, GError **error);
gboolean api_list(RpcCall *call, const Region *region, const char *prefix, const MessageType *type,
                  uint32_t page_size, const char *token, Listing *listing, GError **error);
