#include "nodeagent/init/runner/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"

static struct {
    int pipe[2];
    Buffer kept;
    size_t fresh; /* At the end of `kept`. */
    char heading[128];
} output = { { -1, -1 } };

static const char *end_of_kept(size_t size)
{
    return size ? buffer_front(&output.kept) + output.kept.size - size : NULL;
}

bool output_advance(void)
{
    Buffer chunk = { 0 }, *kept = &output.kept;
    if (!buffer_fill(&chunk, &output.pipe[0], CHUNK_BYTES))
        return false;
    if (!output.fresh) {
        buffer_append(kept, "\n", kept->size && *end_of_kept(1) != '\n');
        buffer_append(kept, output.heading, strlen(output.heading));
    }
    buffer_append(kept, buffer_front(&chunk), chunk.size);
    output.fresh = MIN(output.fresh + chunk.size, WIRE_OUTPUT_BYTES);
    if (kept->size > WIRE_KEPT_OUTPUT_BYTES)
        buffer_drop(kept, kept->size - WIRE_KEPT_OUTPUT_BYTES);
    buffer_clear(&chunk);
    return true;
}

int output_begin(const char *code, bool *due)
{
    if (output.pipe[0] < 0 && pipe2(output.pipe, O_CLOEXEC) < 0)
        return -1;
    events_watch(output.pipe[0], due);
    output_advance();
    output.fresh = 0;
    snprintf(output.heading, sizeof output.heading, "--- %s ---\n", code ? code : "process");
    fcntl(output.pipe[1], F_SETFL, 0); /* An earlier process may have made it non-blocking. */
    return fcntl(output.pipe[1], F_DUPFD_CLOEXEC, 0);
}

void output_send_exit(Connection *connection, const WireExit *exit)
{
    connection_send(connection, WIRE_EXIT, exit, sizeof *exit, end_of_kept(output.fresh), output.fresh);
}

void output_send_all(Connection *connection)
{
    output_advance();
    for (size_t rest = output.kept.size; rest; rest -= MIN(rest, CHUNK_BYTES))
        connection_send(connection, WIRE_STDOUT, end_of_kept(rest), MIN(rest, CHUNK_BYTES), NULL, 0);
}
