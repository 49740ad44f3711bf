/* torpor has the commands that only call the API. Loading libcurl, libarchive and their dependencies would
 * double the cost of each such command. So all other commands, and the overview of the commands, are left
 * to torpor-full. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands/shared/commands.h"
#include "cli/shell/main.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/loop/process.h"

static const Command *const groups[] = {
    runner_commands,  mailbox_commands,  timer_commands,  exec_commands,     file_commands,
    forward_commands, snapshot_commands, store_commands,  template_commands, swap_commands,
    rollout_commands, egress_commands,   secret_commands, audit_commands,    lifecycle_commands,
    node_commands,    disk_commands,     token_commands,  tenant_commands,   NULL
};

int main(int argc, char **argv)
{
    if (cli_names_command(groups, argv))
        cli_main(groups, argv);
    g_autofree char *full = sibling_program("torpor-full");
    execv(full, argv);
    output_notice("run %s: %s", full, g_strerror(errno));
    return EXIT_FAILURE;
}
