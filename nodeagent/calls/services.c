#include "nodeagent/calls/services.h"

#include "nodeagent/calls/call.h"

int service_index(const char *id)
{
    g_autofree char *text = g_strndup(id, WIRE_ID_BYTES);
    uint64_t number = g_str_has_prefix(text, SERVICE_PREFIX)
                          ? g_ascii_strtoull(text + strlen(SERVICE_PREFIX), NULL, 10)
                          : 0;
    return number >= 1 && number <= LIMIT_SERVICES ? (int)number - 1 : -1;
}

/* ---- Starting */

typedef struct {
    const char *folder;
    const Stored__Assignment *assignment;
    const Sandbox *sandbox;
    size_t index;
} Service;

/* Returns the connection on which the answer comes. */
static Link *ask_to_run(Service service, WireType type, uint32_t generation, GError **error)
{
    const Api__Service *spec = service.assignment->spec->services[service.index];
    g_autofree char *id = generation ? g_strdup_printf(SERVICE_PREFIX "%zu.%u", service.index + 1, generation)
                                     : g_strdup_printf(SERVICE_PREFIX "%zu", service.index + 1);
    Api__ExecStart start = command_of(spec->command, spec->n_command, 0);
    start.id = id;
    start.detached = TRUE;
    g_autoptr(Link) link = link_open(service.folder, error);
    return link && command_send(link, type, WIRE_SERVICE, &start, service.assignment, service.sandbox, error)
               ? g_steal_pointer(&link)
               : NULL;
}

gboolean services_start(const char *folder, const Stored__Assignment *assignment, const Sandbox *sandbox,
                        GError **error)
{
    Service service = { .folder = folder, .assignment = assignment, .sandbox = sandbox };
    for (; service.index < assignment->spec->n_services; service.index++) {
        /* Nothing waits for the answer, as the sandbox may be frozen. */
        g_autoptr(Link) link = ask_to_run(service, WIRE_RUN_COMMAND, 0, error);
        if (!link)
            return FALSE;
    }
    return TRUE;
}

static gboolean run_again(Service service, WireType type, uint32_t generation, GError **error)
{
    g_autoptr(Link) link = ask_to_run(service, type, generation, error);
    LinkFrame frame;
    if (!link || (!link_receive(link, FOREVER, &frame, error) && !error_is(*error, ERR_EXISTS)))
        return FALSE;
    g_clear_error(error);
    return TRUE;
}

/* The init of the first release refuses the first request. There the service runs as a second command, with
 * the generation in its id. */
gboolean service_restart(const char *folder, const Stored__Assignment *assignment, const Sandbox *sandbox,
                         size_t index, uint32_t generation, GError **error)
{
    Service service = { .folder = folder, .assignment = assignment, .sandbox = sandbox, .index = index };
    if (run_again(service, WIRE_RESTART_SERVICE, generation, error))
        return TRUE;
    if (!error_is(*error, ERR_PRECONDITION))
        return FALSE;
    g_clear_error(error);
    return run_again(service, WIRE_RUN_COMMAND, generation, error);
}

/* ---- Asking */

gboolean services_read_states(const char *folder, int64_t deadline, ServiceStates *states, GError **error)
{
    g_autoptr(Link) link = link_ask(folder, WIRE_LIST_COMMANDS, NO_BINARY, error);
    ServiceStates found = { 0 };
    WireCommand command;
    Binary title;
    for (size_t i = 0;
         link && i < LIMIT_LISTED_COMMANDS && commands_receive(link, deadline, &command, &title, error);
         i++) {
        int index = command.flags & WIRE_SERVICE ? service_index(command.id) : -1;
        if (index >= 0 && !command.has_ended)
            found.running |= service_bit(index);
        else if (index >= 0 && !command.exit.wait_status)
            found.succeeded |= service_bit(index);
    }
    if (!*error)
        *states = found;
    return !*error;
}

Api__ServiceFailure **services_receive_failures(Link *link, Arena *arena, GError **error)
{
    Api__ServiceFailure **failures = arena_array(arena, Api__ServiceFailure *, LIMIT_SERVICES);
    for (size_t i = 0; i <= LIMIT_SERVICES; i++) {
        LinkFrame frame;
        WireFailure wire;
        if (!link_receive(link, FOREVER, &frame, error))
            return NULL;
        if (frame.type == WIRE_END)
            return failures;
        if (!link_unpack(&frame, WIRE_FAILURE, &wire, sizeof wire, error))
            return NULL;
        int index = service_index(wire.id);
        if (index < 0)
            continue;
        size_t size = MIN(frame.body.len - sizeof wire, WIRE_FAILURE_OUTPUT_BYTES);
        Api__ServiceFailure *failure = failures[index] =
            message_new(arena, &api__service_failure__descriptor);
        failure->count = wire.count;
        failure->status = shell_status(wire.wait_status);
        failure->output =
            arena_take(arena, g_utf8_make_valid((char *)frame.body.data + sizeof wire, (gssize)size));
    }
    error_set(error, ERR_UNAVAILABLE, "the sandbox's init has listed more than %d services", LIMIT_SERVICES);
    return NULL;
}
