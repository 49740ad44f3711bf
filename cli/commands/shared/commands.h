/* The commands that call the API, by subject. Each list ends with an empty command. */
#pragma once
#include "cli/shell/command.h"

extern const Command runner_commands[], mailbox_commands[], timer_commands[], snapshot_commands[],
    store_commands[], swap_commands[], rollout_commands[], exec_commands[], file_commands[],
    forward_commands[], image_commands[], code_commands[], template_commands[], egress_commands[],
    secret_commands[], audit_commands[], lifecycle_commands[], node_commands[], disk_commands[],
    token_commands[], tenant_commands[];
