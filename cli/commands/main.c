#include <locale.h>
#include <signal.h>

#include "cli/commands/commands.h"
#include "cli/local/commands.h"
#include "cli/setup/commands.h"
#include "cli/shell/output.h"

static void run(void *argv)
{
    static const Command *const groups[] = { runner_commands,
                                             mailbox_commands,
                                             timer_commands,
                                             exec_commands,
                                             file_commands,
                                             forward_commands,
                                             snapshot_commands,
                                             image_commands,
                                             catalog_commands,
                                             swap_commands,
                                             rollout_commands,
                                             egress_commands,
                                             audit_commands,
                                             lifecycle_commands,
                                             node_commands,
                                             access_commands,
                                             setup_commands,
                                             local_commands,
                                             NULL };
    static Cli cli;
    static GError *error;
    cli.arena = arena_new();
    signal(SIGPIPE, SIG_DFL); /* For `torpor log | head`. */
    gboolean parsed = cli_parse(&cli, groups, argv, &error);
    if (parsed && cli.command->run(&cli, &error)) {
        progress_end();
        loop_exit(cli.status);
    }
    if (error_is(error, ERR_PRECONDITION))
        output_report(error->message);
    else
        output_notice("%s", error->message);
    if (cli.command && cli.command->failure_status)
        loop_exit(cli.command->failure_status);
    loop_exit(parsed ? EXIT_FAILURE : EXIT_USAGE);
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    loop_run(run, argv);
}
