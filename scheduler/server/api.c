#include "scheduler/server/api.h"

#include "common/base/text.h"
#include "scheduler/server/api_trust.h"

#define USUAL_PAGE_SIZE 100
#define LIMIT_PAGE_SIZE 1000
#define LIMIT_TOKEN_BYTES 256

const RpcRoute api_routes[] = {
    { "CreateRunnerInstance", api_create_runner },
    { "DeleteRunnerInstance", api_delete_runner },
    { "GetRunner", api_get_runner },
    { "ListRunners", api_list_runners },
    { "HibernateRunner", api_hibernate_runner },
    { "WakeRunner", api_wake_runner },
    { "Send", api_send },
    { "Cancel", api_cancel },
    { "ReadLog", api_read_log },
    { "Exec", api_exec, .streamed_requests = TRUE },
    { "ListCommands", api_list_commands },
    { "KillCommand", api_kill_command },
    { "ReadFile", api_read_file },
    { "WriteFile", api_write_file, .streamed_requests = TRUE },
    { "StatFile", api_stat_file },
    { "ListFiles", api_list_files },
    { "MakeFolder", api_make_folder },
    { "RenameFile", api_rename_file },
    { "RemoveFile", api_remove_file },
    { "Forward", api_forward, .streamed_requests = TRUE },
    { "CreateTimer", api_create_timer },
    { "ListTimers", api_list_timers },
    { "DeleteTimer", api_delete_timer },
    { "CreateSnapshot", api_create_snapshot },
    { "ListSnapshots", api_list_snapshots },
    { "DeleteSnapshot", api_delete_snapshot },
    { "ForkRunner", api_fork_runner },
    { "RewindRunner", api_rewind_runner },
    { "CheckStore", api_check_store },
    { "CollectGarbage", api_collect_garbage },
    { "SwapRunner", api_swap_runner },
    { "PinRunner", api_pin_runner },
    { "ReadOutput", api_read_output },
    { "StartRollout", api_start_rollout },
    { "GetRollout", api_get_rollout },
    { "UndoRollout", api_undo_rollout },
    { "ImportImage", api_import_image, .streamed_requests = TRUE },
    { "ListImages", api_list_images },
    { "DeleteImage", api_delete_image },
    { "RebaseRunner", api_rebase_runner },
    { "PushCode", api_push_code, .streamed_requests = TRUE },
    { "ListCode", api_list_code },
    { "ApplyTemplate", api_apply_template },
    { "GetTemplate", api_get_template },
    { "ListTemplates", api_list_templates },
    { "DeleteTemplate", api_delete_template },
    { "ListNodes", api_list_nodes },
    { "GetNode", api_get_node },
    { "CordonNode", api_cordon_node },
    { "UncordonNode", api_uncordon_node },
    { "DrainNodes", api_drain_nodes },
    { "RemoveNode", api_remove_node },
    { "CreateJoinToken", api_create_join_token },
    { "JoinNode", api_join_node },
    { "RotateMasterKey", api_rotate_master_key },
    { "ReadLifecycle", api_read_lifecycle },
    { "GetEgress", api_get_egress },
    { "UpdateEgress", api_update_egress },
    { "SetSecret", api_set_secret },
    { "ListSecrets", api_list_secrets },
    { "DeleteSecret", api_delete_secret },
    { "GetSigningKeys", api_get_signing_keys },
    { "ReadAudit", api_read_audit },
    { "GetUsage", api_get_usage },
    { NULL },
};

Entry *api_open_entry(RpcCall *call, Region *region, const char *name, GError **error)
{
    api_note_name(call, name);
    return name_check("runner", name, error) ? entry_open(region, rpc_caller(call), name) : NULL;
}

uint32_t api_page_size(uint32_t requested)
{
    return requested ? MIN(requested, LIMIT_PAGE_SIZE) : USUAL_PAGE_SIZE;
}

/* A token is the end of the last key. Whatever it holds, the range stays inside the folder. */
gboolean api_list_folder(RpcCall *call, const Region *region, const char *folder, const MessageType *type,
                         uint32_t page_size, const char *token, Listing *listing, GError **error)
{
    if (strlen(token) > LIMIT_TOKEN_BYTES)
        return fail(error, ERR_INVALID, "the page token is not one that a list returned");
    Arena *arena = rpc_arena(call);
    EtcdRange range = { etcd_key_after(arena, arena_printf(arena, "%s%s", folder, token)),
                        etcd_prefix_end(arena, folder), api_page_size(page_size) };
    EtcdPage page;
    if (!etcd_read(region->etcd, &range, 1, arena, &page, error))
        return FALSE;

    *listing = (Listing){ arena_array(arena, void *, page.count), 0, "" };
    for (size_t bytes = 0; listing->n_records < page.count && bytes < LIMIT_PAGE_BYTES;) {
        const EtcdPair *pair = &page.pairs[listing->n_records];
        if (!(listing->records[listing->n_records++] = etcd_decode(pair, type, arena, error)))
            return FALSE;
        bytes += pair->value.len;
    }
    if (listing->n_records && (page.more || listing->n_records < page.count))
        listing->next_token = (char *)page.pairs[listing->n_records - 1].key + strlen(folder);
    return TRUE;
}

gboolean api_list(RpcCall *call, const Region *region, const char *prefix, const MessageType *type,
                  uint32_t page_size, const char *token, Listing *listing, GError **error)
{
    const char *folder = key_named(rpc_arena(call), prefix, rpc_caller(call), "");
    return api_list_folder(call, region, folder, type, page_size, token, listing, error);
}
