#include "nodeagent/sandbox/command.h"

#include <sys/wait.h>

#include "common/base/text.h"
#include "nodeagent/wire/launch.h"
#include "proto/limits.h"

#define PLACEHOLDER "torpor-placeholder"
#define LIMIT_SPOOL_BYTES (32 * MIB)

/* init adds HOME and USER. */
static const char *const usual[] = {
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG=C.UTF-8",
    NULL,
};

/* For programs that bring roots of their own. */
static const char *const trust[] = {
    "SSL_CERT_FILE=" SANDBOX_TRUST "/" TRUST_BUNDLE,
    "REQUESTS_CA_BUNDLE=" SANDBOX_TRUST "/" TRUST_BUNDLE,
    "GIT_SSL_CAINFO=" SANDBOX_TRUST "/" TRUST_BUNDLE,
    "NODE_EXTRA_CA_CERTS=" SANDBOX_TRUST "/" TRUST_EXTRA,
};

static GStrv add_variables(GStrv variables, const char *const *pairs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        g_auto(GStrv) parts = g_strsplit(pairs[i], "=", 2);
        if (parts[0] && *parts[0] && parts[1])
            variables = g_environ_setenv(variables, parts[0], parts[1], TRUE);
    }
    return variables;
}

static GStrv environment_of(const Stored__Assignment *assignment, gboolean is_runner_process)
{
    const Api__Template *spec = assignment->spec;
    const Api__ImageSettings *image = assignment->image_settings;
    GStrv variables = g_strdupv((GStrv)usual);
    if (image)
        variables = add_variables(variables, (const char *const *)image->env, image->n_env);
    variables = add_variables(variables, trust, G_N_ELEMENTS(trust));
    variables = g_environ_setenv(variables, "TORPOR_RUNNER", assignment->name, TRUE);
    if (is_runner_process)
        variables = g_environ_setenv(variables, "TORPOR_SOCKET", WIRE_RUNNER_SOCKET, TRUE);
    if (is_runner_process && *spec->code)
        variables = g_environ_setenv(variables, WIRE_CODE_VARIABLE, spec->code, TRUE);
    if (spec->n_credentials)
        variables = g_environ_setenv(variables, "TORPOR_TOKEN_FILE", SANDBOX_TOKEN "/" TOKEN_FILE, TRUE);
    for (size_t i = 0; i < spec->n_credentials; i++)
        if (*spec->credentials[i]->env)
            variables = g_environ_setenv(variables, spec->credentials[i]->env, PLACEHOLDER, TRUE);
    for (size_t i = 0; i < spec->n_env; i++)
        variables = g_environ_setenv(variables, spec->env[i]->key, spec->env[i]->value, TRUE);
    return variables;
}

Api__ExecStart command_of(char **command, size_t count, uint64_t timeout_ms)
{
    Api__ExecStart start = API__EXEC_START__INIT;
    start.command = command;
    start.n_command = count;
    start.timeout_ms = timeout_ms;
    return start;
}

WireSize terminal_size_of(const Api__TerminalSize *size)
{
    return (WireSize){ size && size->rows ? MIN(size->rows, UINT16_MAX) : 24,
                       size && size->columns ? MIN(size->columns, UINT16_MAX) : 80 };
}

const char *user_of(const Stored__Assignment *assignment, const char *asked, uint32_t *flags)
{
    const Api__ImageSettings *image = assignment->image_settings;
    const char *own = *assignment->spec->run_as ? assignment->spec->run_as
                      : image && *image->user   ? image->user
                                                : "root";
    *flags |= !*asked || g_str_equal(asked, own) ? WIRE_OWN_USER : 0;
    return *asked ? asked : own;
}

static void append_string(GByteArray *strings, const char *string)
{
    g_byte_array_append(strings, (const uint8_t *)string, strlen(string) + 1);
}

gboolean command_send(Link *link, WireType type, uint32_t flags, const Api__ExecStart *start,
                      const Stored__Assignment *assignment, const Sandbox *sandbox, GError **error)
{
    g_auto(GStrv) variables = environment_of(assignment, type == WIRE_RUN_RUNNER);
    if (start->terminal)
        variables = g_environ_setenv(variables, "TERM", "xterm-256color", FALSE);
    for (size_t i = 0; i < start->n_env; i++)
        variables = g_environ_setenv(variables, start->env[i]->key, start->env[i]->value, TRUE);
    WireRun run = { .timeout_ms = start->timeout_ms,
                    .mark = sandbox_out_of_memory_kills(sandbox),
                    .argument_count = start->n_command,
                    .variable_count = g_strv_length(variables),
                    .flags = flags | (start->terminal ? WIRE_TERMINAL : 0) |
                             (start->detached ? WIRE_DETACHED : 0) |
                             (start->detached && !start->keep_stdin ? WIRE_NO_INPUT : 0),
                    .spool_bytes = MIN(assignment->spec->resources->memory_bytes / 8, LIMIT_SPOOL_BYTES),
                    .size = terminal_size_of(start->terminal) };
    g_strlcpy(run.id, start->id, sizeof run.id);
    g_autoptr(GByteArray) strings = g_byte_array_new();
    append_string(strings, user_of(assignment, start->user, &run.flags));
    append_string(strings, start->folder);
    for (size_t i = 0; i < start->n_command; i++)
        append_string(strings, start->command[i]);
    for (char **variable = variables; *variable; variable++)
        append_string(strings, *variable);
    return link_send(link, type, binary_of(run), (Binary){ strings->len, strings->data }, error);
}

/* The kernel does not tell whom it has killed, or when. A parent that passes the failure on is named too, as
 * long as no later kill can be mistaken for the cause. */
Api__ExecExit exit_convert(WireExit exit, gboolean is_fresh, const Sandbox *sandbox)
{
    Api__ExecExit result = API__EXEC_EXIT__INIT;
    result.status = shell_status(exit.wait_status);
    result.timed_out = exit.kill_reason == WIRE_KILLED_AT_TIMEOUT;
    result.out_of_memory = (is_fresh ? result.status != 0 : result.status == 128 + SIGKILL) &&
                           !exit.kill_reason && sandbox_out_of_memory_kills(sandbox) > exit.mark;
    return result;
}

char *exit_describe(WireExit exit, const Stored__Assignment *assignment, const Sandbox *sandbox, Arena *arena)
{
    if (exit.kill_reason == WIRE_KILLED_AT_TIMEOUT)
        return "it did not end in time";
    if (exit.kill_reason == WIRE_KILLED_FOR_HANGING_UP)
        return "it closed its socket";
    if (exit.kill_reason == WIRE_KILLED_FOR_NOT_READING)
        return "it left more than " G_STRINGIFY(WIRE_UNREAD_MIB) " MiB of its socket unread";
    if (exit_convert(exit, FALSE, sandbox).out_of_memory)
        return arena_printf(arena, "it ran out of memory, of which the runner has %s",
                            arena_take(arena, size_format(assignment->spec->resources->memory_bytes)));
    if (WIFSIGNALED(exit.wait_status))
        return arena_printf(arena, "it was killed by signal %d", WTERMSIG(exit.wait_status));
    return arena_printf(arena, "it exited with status %d", WEXITSTATUS(exit.wait_status));
}
