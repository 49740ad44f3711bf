#include "nodeagent/init/commands/failures.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "nodeagent/init/commands/supervisor.h"

/* Fewer are usual while a service waits for another to start. */
#define FAILURES_WORTH_TELLING 3
#define LIMIT_NOTICE_BYTES 128

static uint64_t version = 1;

uint64_t failures_version(void)
{
    return version;
}

void failures_note(Failures *failures, int wait_status)
{
    version += !wait_status && failures->count >= FAILURES_WORTH_TELLING;
    failures->count = wait_status ? failures->count + 1 : 0;
    failures->wait_status = wait_status;
    failures->awaits_output = wait_status != 0;
}

/* The supervisor's own notice ends the run's output, and is left out. */
void failures_take_output(Failures *failures, const Spool *spool)
{
    if (!failures->awaits_output)
        return;
    char tail[WIRE_FAILURE_OUTPUT_BYTES + LIMIT_NOTICE_BYTES];
    size_t wanted = MIN(spool->end - MAX(spool->start, failures->run_offset), sizeof tail);
    ssize_t got = pread(spool->fd, tail, wanted, (off_t)(spool->end - wanted));
    size_t size = got > 0 ? (size_t)got : 0;
    const char *notice = memmem(tail, size, SUPERVISOR_NOTICE, strlen(SUPERVISOR_NOTICE));
    size = notice ? (size_t)(notice - tail) : size;
    size_t kept = MIN(size, WIRE_FAILURE_OUTPUT_BYTES);
    buffer_clear(&failures->output);
    buffer_append(&failures->output, tail + size - kept, kept);
    failures->run_offset = spool->end;
    failures->awaits_output = false;
    version += failures->count >= FAILURES_WORTH_TELLING;
}

void failures_send(const Failures *failures, const char id[WIRE_ID_BYTES], Connection *connection)
{
    WireFailure failure = { .count = failures->count, .wait_status = failures->wait_status };
    memcpy(failure.id, id, sizeof failure.id);
    if (failures->count >= FAILURES_WORTH_TELLING)
        connection_send(connection, WIRE_FAILURE, &failure, sizeof failure, buffer_front(&failures->output),
                        failures->output.size);
}

void failures_clear(Failures *failures)
{
    failures_note(failures, 0);
    buffer_clear(&failures->output);
}
