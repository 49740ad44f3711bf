#include "scheduler/server/operations.h"

#include "scheduler/server/api_trust.h"
#include "scheduler/state/stamps.h"

#define USERS (AS_ADMIN | AS_APP)
#define FLEET (AS_CLUSTER_ADMIN | AS_OPERATOR)
#define ALL (AS_ADMIN | AS_OPERATOR | AS_APP | AS_AUDITOR)

const Operation operations[] = {
    { "CreateRunnerInstance", api_create_runner, USERS },
    { "DeleteRunnerInstance", api_delete_runner, USERS, ON_RUNNER | PAST_BLINKERS },
    { "GetRunner", api_get_runner, ALL, ON_RUNNER | QUIET },
    { "ListRunners", api_list_runners, ALL, QUIET | ANYWHERE },
    { "GetOverview", api_get_overview, ALL, QUIET | WIDE },
    { "HibernateRunner", api_hibernate_runner, USERS | AS_OPERATOR, ON_RUNNER },
    { "WakeRunner", api_wake_runner, USERS | AS_OPERATOR, ON_RUNNER },
    { "MoveRunner", api_move_runner, AS_ADMIN | AS_OPERATOR, ON_RUNNER },
    { "ListRegions", api_list_regions, ALL, QUIET | ANYWHERE },

    { "Send", api_send, USERS, ON_RUNNER },
    { "Cancel", api_cancel, USERS, ON_RUNNER },
    { "ReadLog", api_read_log, USERS, ON_RUNNER | RESUMED },
    { "CreateTimer", api_create_timer, USERS, ON_RUNNER },
    { "ListTimers", api_list_timers, USERS, ON_RUNNER },
    { "DeleteTimer", api_delete_timer, USERS, ON_RUNNER },

    { "Exec", api_exec, USERS, ON_RUNNER | STREAMED },
    { "ListCommands", api_list_commands, USERS, ON_RUNNER },
    { "KillCommand", api_kill_command, USERS, ON_RUNNER },
    { "ReadFile", api_read_file, USERS, ON_RUNNER },
    { "WriteFile", api_write_file, USERS, ON_RUNNER | STREAMED },
    { "StatFile", api_stat_file, USERS, ON_RUNNER },
    { "ListFiles", api_list_files, USERS, ON_RUNNER },
    { "MakeFolder", api_make_folder, USERS, ON_RUNNER },
    { "RenameFile", api_rename_file, USERS, ON_RUNNER },
    { "RemoveFile", api_remove_file, USERS, ON_RUNNER },
    { "Forward", api_forward, USERS, ON_RUNNER | STREAMED },

    { "CreateSnapshot", api_create_snapshot, USERS, ON_RUNNER },
    { "ListSnapshots", api_list_snapshots, USERS | AS_OPERATOR, ON_RUNNER | QUIET },
    { "DeleteSnapshot", api_delete_snapshot, USERS, ON_RUNNER },
    { "ForkRunner", api_fork_runner, USERS, ON_RUNNER },
    { "RewindRunner", api_rewind_runner, USERS, ON_RUNNER },
    { "CheckStore", api_check_store, AS_ADMIN | AS_OPERATOR },
    { "CollectGarbage", api_collect_garbage, AS_ADMIN | AS_OPERATOR },

    { "SwapRunner", api_swap_runner, USERS, ON_RUNNER | WIDE },
    { "PinRunner", api_pin_runner, USERS, ON_RUNNER | WIDE },
    { "RebaseRunner", api_rebase_runner, USERS, ON_RUNNER | WIDE },
    { "ReadOutput", api_read_output, USERS, ON_RUNNER },
    { "StartRollout", api_start_rollout, AS_ADMIN },
    { "GetRollout", api_get_rollout, ALL, QUIET | WIDE },
    { "UndoRollout", api_undo_rollout, AS_ADMIN },

    { "ImportImage", api_import_image, AS_ADMIN, STREAMED, LANE_CATALOG },
    { "ListImages", api_list_images, ALL, QUIET | WIDE },
    { "DeleteImage", api_delete_image, AS_ADMIN, 0, LANE_CATALOG },
    { "PushCode", api_push_code, AS_ADMIN, STREAMED, LANE_CATALOG },
    { "ListCode", api_list_code, ALL, QUIET | WIDE },
    { "ApplyTemplate", api_apply_template, AS_ADMIN, 0, LANE_CATALOG },
    { "GetTemplate", api_get_template, ALL, QUIET },
    { "ListTemplates", api_list_templates, ALL, QUIET },
    { "DeleteTemplate", api_delete_template, AS_ADMIN, 0, LANE_CATALOG },

    { "GetEgress", api_get_egress, USERS | AS_AUDITOR, ON_RUNNER | QUIET },
    { "UpdateEgress", api_update_egress, USERS, ON_RUNNER | WIDE },
    { "SetSecret", api_set_secret, USERS, 0, LANE_SECRETS },
    { "ListSecrets", api_list_secrets, AS_ADMIN | AS_AUDITOR, QUIET | WIDE },
    { "DeleteSecret", api_delete_secret, USERS, 0, LANE_SECRETS },
    { "GetSigningKeys", api_get_signing_keys, ALL, QUIET | ANYWHERE },

    { "ReadAudit", api_read_audit, AS_ADMIN | AS_AUDITOR, ANYWHERE },
    { "GetUsage", api_get_usage, AS_ADMIN | AS_AUDITOR, ANYWHERE },
    { "ReadLifecycle", api_read_lifecycle, ALL, QUIET | WIDE },

    { "ListNodes", api_list_nodes, FLEET, QUIET | ANYWHERE },
    { "GetNode", api_get_node, FLEET, QUIET | ANYWHERE },
    { "CordonNode", api_cordon_node, FLEET, ANYWHERE },
    { "UncordonNode", api_uncordon_node, FLEET, ANYWHERE },
    { "DrainNodes", api_drain_nodes, FLEET, ANYWHERE },
    { "RemoveNode", api_remove_node, FLEET, ANYWHERE },
    { "ListSetAsideDisks", api_list_set_aside_disks, FLEET, QUIET | ANYWHERE },
    { "RecoverDisk", api_recover_disk, FLEET, ANYWHERE },
    { "DiscardDisk", api_discard_disk, FLEET, ANYWHERE },
    { "CreateJoinToken", api_create_join_token, FLEET, ANYWHERE },
    { "JoinNode", api_join_node, AS_STRANGER, ANYWHERE },
    { "RotateMasterKey", api_rotate_master_key, AS_CLUSTER_ADMIN, ANYWHERE },

    { "CreateToken", api_create_token, AS_ADMIN, ANYWHERE, LANE_ACCESS },
    { "ListTokens", api_list_tokens, AS_ADMIN | AS_AUDITOR, QUIET | WIDE | ANYWHERE },
    { "RevokeToken", api_revoke_token, AS_ADMIN, ANYWHERE },
    { "ApplyTenant", api_apply_tenant, AS_CLUSTER_ADMIN, ANYWHERE, LANE_ACCESS },
    { "ListTenants", api_list_tenants, ALL, QUIET | WIDE | ANYWHERE },
    { NULL },
};

const Operation *operation_find(const char *method)
{
    const Operation *operation = operations;
    while (operation->method && !g_str_equal(operation->method, method))
        operation++;
    return operation->method ? operation : NULL;
}

gboolean operation_permit(const Operation *operation, const Api__Token *token, GError **error)
{
    unsigned rights = rights_of(token) | AS_STRANGER;
    if (!(operation->capacities & rights))
        return fail(error, ERR_DENIED, "a token with the role %s%s cannot call %s",
                    enum_word(&api__role__descriptor, token->role),
                    rights & AS_ADMIN ? ", of another tenant than \"" FIRST_TENANT "\"," : "",
                    operation->method);
    return !(operation->traits & WIDE) || !rights_are_narrow(token) ||
           fail(error, ERR_DENIED, "a token that is bound to an owner or to templates cannot call %s",
                operation->method);
}
