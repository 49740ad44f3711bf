/* A segment of a log, sealed here and read as an application reads it: events come with the numbers that were
 * asked for, or the log is reported as damaged. An input is the segment's content. */
#include "fuzz/fuzz.h"
#include "fuzz/vault.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/state/encryption/vaults.h"

#define LAST_SEQ 8
#define ALL_KINDS (~0U)

/* ---- In the place of etcd, which has one runner whose whole log is one segment */

typeof(vaults_get) __wrap_vaults_get;
typeof(runner_read) __wrap_runner_read, __wrap_runner_peek;
typeof(view_release) __wrap_view_release;
typeof(etcd_read) __wrap_etcd_read;

const Vault *__wrap_vaults_get(Vaults *vaults, const char *tenant, GError **error)
{
    return fuzz_vault();
}

RunnerView *__wrap_runner_read(RunnerHandle *handle, GError **error)
{
    static const Stored__Runner runner = { .tenant = "acme", .family = "id", .id = "id" };
    static const Stored__Mailbox mailbox = { .archived_seq = LAST_SEQ };
    static RunnerView view = { &runner, &mailbox };
    return &view;
}

RunnerView *__wrap_runner_peek(RunnerHandle *handle, GError **error)
{
    return __wrap_runner_read(handle, error);
}

void __wrap_view_release(RunnerView *view)
{
}

gboolean __wrap_etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                          GError **error)
{
    Stored__Segment segment = STORED__SEGMENT__INIT;
    segment.version = FORMAT_VERSION;
    segment.object = "segment";
    g_autoptr(GBytes) record = message_encode(&segment);
    EtcdPair pair = { ranges->from, binary_keep(arena, record) };
    *pages = (EtcdPage){ arena_copy(arena, &pair, sizeof pair), 1 };
    return TRUE;
}

/* ---- The reader */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_put("segment", "segment", (Binary){ size, (uint8_t *)data });
    fuzz_put("blob", "blob", binary_from_string("payloads that were too large for etcd"));
    SchedulerContext context = { 0 };
    RunnerHandle handle = { &context, "acme", "runner" };
    g_autoptr(LogReader) reader = log_reader_new(&handle, "id", ALL_KINDS);
    g_autoptr(GError) error = NULL;
    Events events;
    for (uint64_t from = 1, next = 1; next <= LAST_SEQ && log_read(reader, &next, LAST_SEQ, &events, &error);
         from = next) {
        g_assert(next > from && events.n_events == next - from);
        for (size_t i = 0; i < events.n_events; i++)
            g_assert(events.events[i]->seq == from + i);
    }
    return 0;
}
