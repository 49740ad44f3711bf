#include "cli/doctor/commands.h"

#include <unistd.h>

#include "cli/doctor/checks.h"
#include "cli/setup/files.h"
#include "cli/shell/client.h"
#include "common/config/check.h"
#include "common/config/yaml.h"

#define TLS_KEYS "tls.ca_file tls.cert_file tls.key_file"

typedef struct {
    const char *path;
    const MessageType *type;
    const char *required_keys;
    void **config;
} ConfigFile;

static const char *probe_config(const void *subject, Arena *arena, GError **error)
{
    const ConfigFile *file = subject;
    void *config = yaml_read(arena, file->type, file->path, error);
    if (!config || !yaml_require(config, file->required_keys, error))
        return NULL;
    *file->config = config;
    return "it can be read";
}

static const char *probe_files(const void *config, Arena *arena, GError **error)
{
    return config_check_files(config, error) ? "the files that it names can be read" : NULL;
}

static gboolean is_forbidden(const char *path)
{
    return access(path, R_OK) < 0 && errno == EACCES;
}

/* Checks a config file and returns it. Returns NULL if `path` is NULL or the config is invalid. */
static void *read_config(Report *report, const char *path, const MessageType *type, const char *required_keys)
{
    void *config = NULL;
    if (path)
        report_check(
            report,
            &(Check){ .name = "config",
                      .probe = probe_config,
                      .remedy =
                          "Correct the file. The samples in " SYSTEM_CONFIG_DIR "/samples explain each key.",
                      .needs_root = is_forbidden(path) },
            path,
            &(ConfigFile){ .path = path, .type = type, .required_keys = required_keys, .config = &config });
    if (config)
        report_check(report,
                     &(Check){ .name = "files",
                               .probe = probe_files,
                               .remedy = "Put the file back from a backup, or correct its path." },
                     path, config);
    return config;
}

/* Returns the path of the file, or NULL if the folder has no such file. */
static char *find_file(const Cli *cli, const char *folder, const char *name)
{
    char *path = arena_printf(cli->arena, "%s/%s", folder, name);
    return path_exists(path) ? path : NULL;
}

static const char *find_config(const Cli *cli, const char *folder, const char *role)
{
    return *cli_option(cli, role) ? cli_option(cli, role)
                                  : find_file(cli, folder, arena_printf(cli->arena, "%s.yaml", role));
}

/* Returns whether there is a client config to check. Without --dir, it is the config that other commands
 * would use. */
static gboolean choose_client_config(Cli *cli, const char *folder)
{
    if (cli->config_path || *cli_option(cli, "dir"))
        return (cli->config_path = cli->config_path ?: find_file(cli, folder, CLIENT_CONFIG_FILE)) != NULL;
    g_autoptr(GError) cause = NULL;
    return client_connect(cli, &cause) || !error_is(cause, ERR_PRECONDITION);
}

static gboolean doctor(Cli *cli, GError **error)
{
    const char *folder = path_option(cli, "dir", SYSTEM_CONFIG_DIR, error);
    if (!folder)
        return FALSE;
    if (*cli_option(cli, "dir") && !g_file_test(folder, G_FILE_TEST_IS_DIR))
        return fail(error, ERR_NOT_FOUND, "--dir: there is no folder %s", folder);
    const char *scheduler_path = find_config(cli, folder, "scheduler"),
               *node_path = find_config(cli, folder, "node");
    const char *environment_file = arena_printf(cli->arena, "%s/store.env", folder);
    g_autoptr(Report) report = report_new(cli);
    const Config__Scheduler *scheduler = read_config(report, scheduler_path, &config__scheduler__descriptor,
                                                     "uplink_listen etcd.endpoints store " TLS_KEYS);
    const Config__Node *node = read_config(report, node_path, &config__node__descriptor,
                                           "listen schedulers state_dir store " TLS_KEYS);

    /* A host with no config at all is checked as a future node. */
    if (node_path || !scheduler_path) {
        doctor_check_kernel(report);
        doctor_check_kernel_limits(report, node ? node->max_runners : 0);
        doctor_check_programs(report);
        doctor_check_folders(report, node ? node->state_dir : SYSTEM_STATE_DIR,
                             node ? node->disk_floor_bytes : 0);
    }
    if (find_file(cli, folder, "etcd.yaml"))
        doctor_check_etcd_program(report);
    if (scheduler) {
        doctor_check_scheduler_services(report, scheduler);
        doctor_check_store(report, scheduler->store, environment_file);
    }
    if (node)
        doctor_check_node_services(report, node);
    if (node && !(scheduler && g_str_equal(scheduler->store, node->store)))
        doctor_check_store(report, node->store, environment_file);
    if (choose_client_config(cli, folder))
        doctor_check_api(report, cli);
    return report_print(report, error);
}

const Command doctor_commands[] = {
    { .name = "doctor",
      .operands = "",
      .summary = "Check this host's kernel, cgroups and services, and say how to fix them",
      .run = doctor,
      .options = OPTIONS({ "dir", "DIR", "Where the host's configs are; by default " SYSTEM_CONFIG_DIR },
                         { "scheduler", "FILE", "A scheduler's config, in place of DIR/scheduler.yaml" },
                         { "node", "FILE", "A node's config, in place of DIR/node.yaml" }) },
    { NULL },
};
