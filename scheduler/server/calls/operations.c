#include "scheduler/server/calls/operations.h"

#include "scheduler/server/calls/api.h"
#include "scheduler/state/cluster/versions.h"

#define USERS (AS_ADMIN | AS_APP)
#define FLEET (AS_CLUSTER_ADMIN | AS_OPERATOR)
#define ALL (AS_ADMIN | AS_OPERATOR | AS_APP | AS_AUDITOR)

const Operation operations[] = {
    { "CreateRunnerInstance", api_create_runner, .roles = USERS },
    { "DeleteRunnerInstance", api_delete_runner, .roles = USERS, .traits = ON_RUNNER | ADMIN_SEES_ALL },
    { "GetRunner", api_get_runner, .roles = ALL, .traits = ON_RUNNER | NOT_AUDITED },
    { "ListRunners", api_list_runners, .roles = ALL, .traits = NOT_AUDITED | IN_ANY_REGION },
    { "GetOverview", api_get_overview, .roles = ALL, .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "HibernateRunner", api_hibernate_runner, .roles = USERS | AS_OPERATOR, .traits = ON_RUNNER },
    { "WakeRunner", api_wake_runner, .roles = USERS | AS_OPERATOR, .traits = ON_RUNNER },
    { "MoveRunner", api_move_runner, .roles = AS_ADMIN | AS_OPERATOR, .traits = ON_RUNNER },
    { "ListRegions", api_list_regions, .roles = ALL, .traits = NOT_AUDITED | IN_ANY_REGION },

    { "Send", api_send, .roles = USERS, .traits = ON_RUNNER },
    { "Cancel", api_cancel, .roles = USERS, .traits = ON_RUNNER },
    { "ReadLog", api_read_log, .roles = USERS, .traits = ON_RUNNER | RESUMED },
    { "CreateTimer", api_create_timer, .roles = USERS, .traits = ON_RUNNER },
    { "ListTimers", api_list_timers, .roles = USERS, .traits = ON_RUNNER },
    { "DeleteTimer", api_delete_timer, .roles = USERS, .traits = ON_RUNNER },

    { "Exec", api_exec, .roles = USERS, .traits = ON_RUNNER | STREAMED },
    { "ListCommands", api_list_commands, .roles = USERS, .traits = ON_RUNNER },
    { "KillCommand", api_kill_command, .roles = USERS, .traits = ON_RUNNER },
    { "ReadFile", api_read_file, .roles = USERS, .traits = ON_RUNNER },
    { "WriteFile", api_write_file, .roles = USERS, .traits = ON_RUNNER | STREAMED },
    { "StatFile", api_stat_file, .roles = USERS, .traits = ON_RUNNER },
    { "ListFiles", api_list_files, .roles = USERS, .traits = ON_RUNNER },
    { "MakeFolder", api_make_folder, .roles = USERS, .traits = ON_RUNNER },
    { "RenameFile", api_rename_file, .roles = USERS, .traits = ON_RUNNER },
    { "RemoveFile", api_remove_file, .roles = USERS, .traits = ON_RUNNER },
    { "Forward", api_forward, .roles = USERS, .traits = ON_RUNNER | STREAMED },

    { "CreateSnapshot", api_create_snapshot, .roles = USERS, .traits = ON_RUNNER },
    { "ListSnapshots", api_list_snapshots, .roles = USERS | AS_OPERATOR, .traits = ON_RUNNER | NOT_AUDITED },
    { "DeleteSnapshot", api_delete_snapshot, .roles = USERS, .traits = ON_RUNNER },
    { "ForkRunner", api_fork_runner, .roles = USERS, .traits = ON_RUNNER },
    { "RewindRunner", api_rewind_runner, .roles = USERS, .traits = ON_RUNNER },
    { "CheckStore", api_check_store, .roles = AS_ADMIN | AS_OPERATOR },
    { "CollectGarbage", api_collect_garbage, .roles = AS_ADMIN | AS_OPERATOR },

    { "SwapRunner", api_swap_runner, .roles = USERS, .traits = ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "PinRunner", api_pin_runner, .roles = USERS, .traits = ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "RebaseRunner", api_rebase_runner, .roles = USERS, .traits = ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "ReadOutput", api_read_output, .roles = USERS, .traits = ON_RUNNER },
    { "StartRollout", api_start_rollout, .roles = AS_ADMIN },
    { "GetRollout", api_get_rollout, .roles = ALL, .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "UndoRollout", api_undo_rollout, .roles = AS_ADMIN },

    { "ImportImage", api_import_image, .roles = AS_ADMIN, .traits = STREAMED, .stream = STREAM_CATALOG },
    { "ListImages", api_list_images, .roles = ALL, .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "DeleteImage", api_delete_image, .roles = AS_ADMIN, .stream = STREAM_CATALOG },
    { "PushCode", api_push_code, .roles = AS_ADMIN, .traits = STREAMED, .stream = STREAM_CATALOG },
    { "ListCode", api_list_code, .roles = ALL, .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "ApplyTemplate", api_apply_template, .roles = AS_ADMIN, .stream = STREAM_CATALOG },
    { "GetTemplate", api_get_template, .roles = ALL, .traits = NOT_AUDITED },
    { "ListTemplates", api_list_templates, .roles = ALL, .traits = NOT_AUDITED },
    { "DeleteTemplate", api_delete_template, .roles = AS_ADMIN, .stream = STREAM_CATALOG },

    { "GetEgress", api_get_egress, .roles = USERS | AS_AUDITOR, .traits = ON_RUNNER | NOT_AUDITED },
    { "UpdateEgress", api_update_egress, .roles = USERS, .traits = ON_RUNNER | NEEDS_UNBOUND_TOKEN },
    { "SetSecret", api_set_secret, .roles = USERS, .stream = STREAM_SECRETS },
    { "ListSecrets", api_list_secrets, .roles = AS_ADMIN | AS_AUDITOR,
      .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN },
    { "DeleteSecret", api_delete_secret, .roles = USERS, .stream = STREAM_SECRETS },
    { "GetSigningKeys", api_get_signing_keys, .roles = ALL, .traits = NOT_AUDITED | IN_ANY_REGION },

    { "ReadAudit", api_read_audit, .roles = AS_ADMIN | AS_AUDITOR, .traits = IN_ANY_REGION },
    { "GetUsage", api_get_usage, .roles = AS_ADMIN | AS_AUDITOR, .traits = IN_ANY_REGION },
    { "ReadLifecycle", api_read_lifecycle, .roles = ALL, .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN },

    { "ListNodes", api_list_nodes, .roles = FLEET, .traits = NOT_AUDITED | IN_ANY_REGION },
    { "GetNode", api_get_node, .roles = FLEET, .traits = NOT_AUDITED | IN_ANY_REGION },
    { "CordonNode", api_cordon_node, .roles = FLEET, .traits = IN_ANY_REGION },
    { "UncordonNode", api_uncordon_node, .roles = FLEET, .traits = IN_ANY_REGION },
    { "DrainNodes", api_drain_nodes, .roles = FLEET, .traits = IN_ANY_REGION },
    { "RemoveNode", api_remove_node, .roles = FLEET, .traits = IN_ANY_REGION },
    { "ListSetAsideDisks", api_list_set_aside_disks, .roles = FLEET, .traits = NOT_AUDITED | IN_ANY_REGION },
    { "RecoverDisk", api_recover_disk, .roles = FLEET, .traits = IN_ANY_REGION },
    { "DiscardDisk", api_discard_disk, .roles = FLEET, .traits = IN_ANY_REGION },
    { "CreateJoinToken", api_create_join_token, .roles = FLEET, .traits = IN_ANY_REGION },
    { "JoinNode", api_join_node, .roles = UNAUTHENTICATED, .traits = IN_ANY_REGION },
    { "RotateMasterKey", api_rotate_master_key, .roles = AS_CLUSTER_ADMIN, .traits = IN_ANY_REGION },

    { "CreateToken", api_create_token, .roles = AS_ADMIN, .traits = IN_ANY_REGION, .stream = STREAM_ACCESS },
    { "ListTokens", api_list_tokens, .roles = AS_ADMIN | AS_AUDITOR,
      .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN | IN_ANY_REGION },
    { "RevokeToken", api_revoke_token, .roles = AS_ADMIN, .traits = IN_ANY_REGION },
    { "ApplyTenant", api_apply_tenant, .roles = AS_CLUSTER_ADMIN, .traits = IN_ANY_REGION,
      .stream = STREAM_ACCESS },
    { "ListTenants", api_list_tenants, .roles = ALL,
      .traits = NOT_AUDITED | NEEDS_UNBOUND_TOKEN | IN_ANY_REGION },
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
