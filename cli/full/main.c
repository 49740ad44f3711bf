/* torpor-full has every command. `torpor` executes it for the commands that `torpor` lacks. */
#include <unistd.h>

#include "cli/commands/shared/commands.h"
#include "cli/doctor/commands.h"
#include "cli/local/commands.h"
#include "cli/setup/commands.h"
#include "cli/shell/completion.h"
#include "cli/shell/main.h"
#include "cli/shell/manual.h"
#include "cli/shell/output.h"

static gboolean print_completion(Cli *cli, GError **error);
static gboolean print_manual(Cli *cli, GError **error);

static const Command help_commands[] = {
    { .name = "completion",
      .operands = "",
      .summary = "Print the script that completes these commands in bash",
      .run = print_completion },
    { .name = "manual",
      .operands = "",
      .summary = "Print the man page of these commands",
      .run = print_manual },
    { NULL },
};

static const Command *const groups[] = { runner_commands,    mailbox_commands,
                                         timer_commands,     exec_commands,
                                         file_commands,      forward_commands,
                                         snapshot_commands,  store_commands,
                                         image_commands,     code_commands,
                                         template_commands,  swap_commands,
                                         rollout_commands,   egress_commands,
                                         secret_commands,    audit_commands,
                                         lifecycle_commands, node_commands,
                                         disk_commands,      token_commands,
                                         tenant_commands,    setup_commands,
                                         local_commands,     doctor_commands,
                                         help_commands,      NULL };

static gboolean print_text(char *taken)
{
    g_autofree char *text = taken;
    output_bytes(STDOUT_FILENO, text, strlen(text));
    return TRUE;
}

static gboolean print_completion(Cli *cli, GError **error)
{
    return print_text(completion_format(groups));
}

static gboolean print_manual(Cli *cli, GError **error)
{
    return print_text(manual_format(groups));
}

int main(int argc, char **argv)
{
    cli_main(groups, argv);
}
