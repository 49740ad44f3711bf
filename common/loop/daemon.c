#include "common/loop/daemon.h"

#include <locale.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "common/base/log.h"
#include "common/loop/coro.h"
#include "common/loop/stall.h"

typedef struct {
    DaemonStart start;
    char *config_path;
    LoopFunc at_stop;
    void *at_stop_arg;
} Daemon;

static Daemon this_daemon;

void daemon_at_stop(LoopFunc func, void *arg)
{
    this_daemon.at_stop = func;
    this_daemon.at_stop_arg = arg;
}

static void start_daemon(void *unused)
{
    g_autoptr(GError) error = NULL;
    if (!this_daemon.start(this_daemon.config_path, &error)) {
        log_error("%s", error->message);
        loop_exit(EXIT_FAILURE);
    }
    stall_watch(g_get_prgname());
}

static void serve(void *unused)
{
    coro_spawn(start_daemon, NULL);
    loop_wait_for_stop();
    log_info("stopping");
    if (this_daemon.at_stop)
        this_daemon.at_stop(this_daemon.at_stop_arg);
}

static void raise_file_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

void daemon_main(int argc, char **argv, const char *summary, const GOptionEntry *options, DaemonStart start)
{
    this_daemon.start = start;
    gboolean version = FALSE;
    const GOptionEntry common[] = {
        { "config", 0, 0, G_OPTION_ARG_FILENAME, &this_daemon.config_path, "The YAML config file", "FILE" },
        { "version", 0, 0, G_OPTION_ARG_NONE, &version, "Print the version" },
        { NULL },
    };
    setlocale(LC_CTYPE, "C.UTF-8");
    GOptionContext *context = g_option_context_new(NULL);
    g_option_context_set_summary(context, summary);
    g_option_context_add_main_entries(context, common, NULL);
    if (options)
        g_option_context_add_main_entries(context, options, NULL);

    GError *error = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &error) || argc > 1 ||
        !(this_daemon.config_path || version)) {
        fprintf(stderr, "%s: %s; see --help\n", g_get_prgname(),
                error ? error->message : "pass --config FILE");
        loop_exit(2);
    }
    g_option_context_free(context);
    if (version) {
        printf("%s %s\n", g_get_prgname(), TORPOR_VERSION);
        loop_exit(EXIT_SUCCESS);
    }
    raise_file_limit();
    /* By default each thread keeps the most memory that it has ever used, which is tens of MiB after a
     * snapshot. */
    mallopt(M_ARENA_MAX, 2);
    prctl(PR_SET_DUMPABLE, 0); /* A core dump would put keys and secrets on the disk. */
    loop_run(serve, NULL);
    loop_exit(EXIT_SUCCESS);
}
