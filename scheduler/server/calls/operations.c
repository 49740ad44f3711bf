#include "scheduler/server/calls/operations.h"

#include "scheduler/server/calls/api.h"
#include "scheduler/state/cluster/versions.h"

#define USERS (AS_ADMIN | AS_APP)
#define FLEET (AS_CLUSTER_ADMIN | AS_OPERATOR)
#define ALL (AS_ADMIN | AS_OPERATOR | AS_APP | AS_AUDITOR)

const Operation operations[] = {
    { "CreateRunnerInstance", api_create_runner, USERS },
    { "DeleteRunnerInstance", api_delete_runner, USERS, ON_RUNNER | ADMIN_SEES_ALL },
    { "GetRunner", api_get_runner, ALL, ON_RUNNER | NOT_AUDITED },
    { "ListRunners", api_list_runners, ALL, NOT_AUDITED | IN_ANY_REGION },
    { "GetOverview", api_get_overview, ALL, NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "HibernateRunner", api_hibernate_runner, USERS | AS_OPERATOR, ON_RUNNER },
    { "WakeRunner", api_wake_runner, USERS | AS_OPERATOR, ON_RUNNER },
    { "MoveRunner", api_move_runner, AS_ADMIN | AS_OPERATOR, ON_RUNNER },
    { "ListRegions", api_list_regions, ALL, NOT_AUDITED | IN_ANY_REGION },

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
    { "ListSnapshots", api_list_snapshots, USERS | AS_OPERATOR, ON_RUNNER | NOT_AUDITED },
    { "DeleteSnapshot", api_delete_snapshot, USERS, ON_RUNNER },
    { "ForkRunner", api_fork_runner, USERS, ON_RUNNER },
    { "RewindRunner", api_rewind_runner, USERS, ON_RUNNER },
    { "CheckStore", api_check_store, AS_ADMIN | AS_OPERATOR },
    { "CollectGarbage", api_collect_garbage, AS_ADMIN | AS_OPERATOR },

    { "SwapRunner", api_swap_runner, USERS, ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "PinRunner", api_pin_runner, USERS, ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "RebaseRunner", api_rebase_runner, USERS, ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "ReadOutput", api_read_output, USERS, ON_RUNNER },
    { "StartRollout", api_start_rollout, AS_ADMIN },
    { "GetRollout", api_get_rollout, ALL, NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "UndoRollout", api_undo_rollout, AS_ADMIN },

    { "ImportImage", api_import_image, AS_ADMIN, STREAMED, STREAM_CATALOG },
    { "ListImages", api_list_images, ALL, NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "DeleteImage", api_delete_image, AS_ADMIN, 0, STREAM_CATALOG },
    { "PushCode", api_push_code, AS_ADMIN, STREAMED, STREAM_CATALOG },
    { "ListCode", api_list_code, ALL, NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "ApplyTemplate", api_apply_template, AS_ADMIN, 0, STREAM_CATALOG },
    { "GetTemplate", api_get_template, ALL, NOT_AUDITED },
    { "ListTemplates", api_list_templates, ALL, NOT_AUDITED },
    { "DeleteTemplate", api_delete_template, AS_ADMIN, 0, STREAM_CATALOG },

    { "GetEgress", api_get_egress, USERS | AS_AUDITOR, ON_RUNNER | NOT_AUDITED },
    { "UpdateEgress", api_update_egress, USERS, ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "SetSecret", api_set_secret, USERS, 0, STREAM_SECRETS },
    { "ListSecrets", api_list_secrets, AS_ADMIN | AS_AUDITOR, NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "DeleteSecret", api_delete_secret, USERS, 0, STREAM_SECRETS },
    { "GetSigningKeys", api_get_signing_keys, ALL, NOT_AUDITED | IN_ANY_REGION },

    { "ReadAudit", api_read_audit, AS_ADMIN | AS_AUDITOR, IN_ANY_REGION },
    { "GetUsage", api_get_usage, AS_ADMIN | AS_AUDITOR, IN_ANY_REGION },
    { "ReadLifecycle", api_read_lifecycle, ALL, NOT_AUDITED | NEEDS_UNBOUND_TOKEN },

    { "ListNodes", api_list_nodes, FLEET, NOT_AUDITED | IN_ANY_REGION },
    { "GetNode", api_get_node, FLEET, NOT_AUDITED | IN_ANY_REGION },
    { "CordonNode", api_cordon_node, FLEET, IN_ANY_REGION },
    { "UncordonNode", api_uncordon_node, FLEET, IN_ANY_REGION },
    { "DrainNodes", api_drain_nodes, FLEET, IN_ANY_REGION },
    { "RemoveNode", api_remove_node, FLEET, IN_ANY_REGION },
    { "ListSetAsideDisks", api_list_set_aside_disks, FLEET, NOT_AUDITED | IN_ANY_REGION },
    { "RecoverDisk", api_recover_disk, FLEET, IN_ANY_REGION },
    { "DiscardDisk", api_discard_disk, FLEET, IN_ANY_REGION },
    { "CreateJoinToken", api_create_join_token, FLEET, IN_ANY_REGION },
    { "JoinNode", api_join_node, UNAUTHENTICATED, IN_ANY_REGION },
    { "RotateMasterKey", api_rotate_master_key, AS_CLUSTER_ADMIN, IN_ANY_REGION },

    { "CreateToken", api_create_token, AS_ADMIN, IN_ANY_REGION, STREAM_ACCESS },
    { "ListTokens", api_list_tokens, AS_ADMIN | AS_AUDITOR,
      NOT_AUDITED | NEEDS_UNBOUND_TOKEN | IN_ANY_REGION },
    { "RevokeToken", api_revoke_token, AS_ADMIN, IN_ANY_REGION },
    { "ApplyTenant", api_apply_tenant, AS_CLUSTER_ADMIN, IN_ANY_REGION, STREAM_ACCESS },
    { "ListTenants", api_list_tenants, ALL, NOT_AUDITED | NEEDS_UNBOUND_TOKEN | IN_ANY_REGION },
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
    unsigned rights = rights_of(token) | UNAUTHENTICATED;
    if (!(operation->roles & rights))
        return fail(error, ERR_DENIED, "a token with the role %s%s cannot call %s",
                    enum_word(&api__role__descriptor, token->role),
                    rights & AS_ADMIN ? ", of another tenant than \"" FIRST_TENANT "\"," : "",
                    operation->method);
    return !(operation->traits & NEEDS_UNBOUND_TOKEN) || !rights_are_bound(token) ||
           fail(error, ERR_DENIED, "a token that is bound to an owner or to templates cannot call %s",
                operation->method);
}
