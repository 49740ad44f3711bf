#include "nodeagent/init/commands/spool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"

/* Each may have this much, so that none stands still or loses all for the sake of others. */
#define LEAST_BYTES (2 * CHUNK_BYTES)

static Spool *spools;
static size_t budget_bytes, used_bytes;

void spools_set_budget(size_t bytes)
{
    budget_bytes = bytes;
}

bool spool_open(Spool *spool)
{
    *spool = (Spool){ spools, memfd_create("output", MFD_CLOEXEC) };
    spools = spool;
    return spool->fd >= 0;
}

static size_t cost_of(const Spool *spool)
{
    return spool->end - spool->start + spool->switches.size;
}

void spool_close(Spool *spool)
{
    Spool **link = &spools;
    while (*link != spool)
        link = &(*link)->next;
    *link = spool->next;
    used_bytes -= cost_of(spool);
    buffer_clear(&spool->switches);
    events_close(&spool->fd);
}

static const uint64_t *switches_of(const Spool *spool)
{
    return (const uint64_t *)buffer_front(&spool->switches);
}

/* How many are at or before the offset. */
static size_t count_switches(const Spool *spool, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = spool->switches.size / sizeof(uint64_t); low < high;) {
        size_t middle = (low + high) / 2;
        if (switches_of(spool)[middle] <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void spool_append(Spool *spool, bool is_stderr, const void *data, size_t size)
{
    used_bytes -= cost_of(spool);
    if (is_stderr != (spool->starts_as_stderr ^ (spool->switches.size / sizeof(uint64_t) % 2)))
        buffer_append(&spool->switches, &spool->end, sizeof spool->end);
    if (pwrite(spool->fd, data, size, (off_t)spool->end) != (ssize_t)size)
        must_have(NULL);
    spool->end += size;
    used_bytes += cost_of(spool);
}

void spool_drop(Spool *spool, uint64_t offset)
{
    if (offset <= spool->start)
        return;
    size_t passed = count_switches(spool, offset);
    used_bytes -= cost_of(spool);
    fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)offset);
    buffer_drop(&spool->switches, passed * sizeof(uint64_t));
    spool->starts_as_stderr ^= passed % 2;
    spool->start = offset;
    used_bytes += cost_of(spool);
}

/* What a reader was sent last may still be on its way. Margins hold up to twice the budget. */
static uint64_t spare_bytes(const Spool *spool)
{
    uint64_t margin = used_bytes > 2 * budget_bytes ? 0 : spool->has_reader ? budget_bytes / 4 : LEAST_BYTES;
    return MAX(MIN(spool->needed_from, spool->end), spool->start + margin) - spool->start - margin;
}

bool spool_make_room(const Spool *spool)
{
    while (used_bytes > budget_bytes) {
        Spool *richest = spools;
        for (Spool *other = spools; other; other = other->next)
            richest = spare_bytes(other) > spare_bytes(richest) ? other : richest;
        if (!richest || !spare_bytes(richest))
            return spool->has_reader || spool->needed_from || spool->end - spool->start < LEAST_BYTES;
        spool_drop(richest, richest->start + MIN(spare_bytes(richest), CHUNK_BYTES));
    }
    return true;
}

uint64_t spool_send(const Spool *spool, uint64_t offset, Connection *connection)
{
    static char chunk[CHUNK_BYTES];
    size_t passed = count_switches(spool, offset);
    uint64_t end = passed < spool->switches.size / sizeof(uint64_t) ? switches_of(spool)[passed] : spool->end;
    ssize_t size = pread(spool->fd, chunk, MIN(end - offset, sizeof chunk), (off_t)offset);
    if (size <= 0)
        must_have(NULL);
    connection_send(connection, spool->starts_as_stderr ^ (passed % 2) ? WIRE_STDERR : WIRE_STDOUT, chunk,
                    size, NULL, 0);
    return offset + size;
}
