/* Turns the kernel's records and counters into audit events and usage, and sends those to a scheduler. */
#include <arpa/inet.h>
#include <event2/event.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "nodeagent/network/network_internal.h"

#define SAMPLE_MS 10000
#define FLUSH_TIMEOUT_MS 1000
/* This file is in the state folder while no agent runs, if the last agent stored all of its events. */
#define ALL_STORED_FILE "audit-settled"

gboolean accounting_store(void *network, const Stored__AuditBatch *batch, GError **error)
{
    RpcChannel *uplink = ((Network *)network)->uplink;
    g_autoptr(Arena) arena = arena_new();
    if (!uplink)
        return fail(error, ERR_UNAVAILABLE, "the agent is starting");
    return rpc_call(uplink, "AppendAudit", batch, UPLINK_TIMEOUT_MS, arena, error) != NULL;
}

static void hand_in(const Attachment *attachment, Api__AuditEvent *event)
{
    const Wire__Guest *guest = &attachment->guest;
    event->runner = guest->instance->name;
    event->runner_id = guest->instance->id;
    event->owner = guest->owner;
    outbox_add_event(attachment->network->outbox, guest->instance->tenant, event);
}

/* A count of zero stands for an unknown number. */
static void note_dropped(const Attachment *attachment, char *reason, uint64_t count)
{
    Api__AuditEvent event = API__AUDIT_EVENT__INIT;
    event.time_us = g_get_real_time();
    event.kind = API__AUDIT_KIND__AUDIT_KIND_DROPPED;
    event.reason = reason;
    event.count = count;
    hand_in(attachment, &event);
}

static void note_gap(void *id, void *attachment, void *reason)
{
    note_dropped(attachment, reason, 0);
}

void accounting_note_gap(Network *network, const char *reason)
{
    g_hash_table_foreach(network->by_id, note_gap, (char *)reason);
}

static char *command_of(const struct record *record)
{
    char line[sizeof record->command];
    size_t size = record->command_bytes ? MIN(record->command_bytes, sizeof line)
                                        : strnlen(record->command, sizeof line);
    for (size_t i = 0; i < size; i++)
        line[i] = record->command[i] ? record->command[i] : ' ';
    return g_strchomp(text_printable(line, size));
}

static char *reason_of(enum verdict verdict)
{
    static char *const reasons[] = {
        [VERDICT_ALLOW] = "",
        [VERDICT_NO_RULE] = "no rule allows the address and port",
        [VERDICT_OPERATOR] = "the address is private, or closed by the operator",
        [VERDICT_PROTOCOL] = "only TCP over IPv4 can leave a sandbox",
        [VERDICT_NO_BRIDGE] = "the bridge is down, or the node has no lease",
        [VERDICT_SOURCE] = "the socket is bound to another address than the sandbox's",
    };
    return verdict < G_N_ELEMENTS(reasons) ? reasons[verdict] : "";
}

static void on_record(void *network, const struct record *record)
{
    const Attachment *attachment = g_hash_table_lookup(((Network *)network)->by_cgroup, &record->cgroup);
    if (!attachment)
        return;
    g_autofree char *command = command_of(record);
    g_autofree char *target = text_printable(record->target, strnlen(record->target, sizeof record->target));
    char address[INET6_ADDRSTRLEN] = "", protocol[16] = "";
    gboolean is_ipv4 = IN6_IS_ADDR_V4MAPPED(record->address);
    if (record->kind == RECORD_CONNECT)
        inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &record->address[is_ipv4 ? 3 : 0], address, sizeof address);
    if (record->kind != RECORD_EXEC)
        g_snprintf(protocol, sizeof protocol, "ip/%u", record->protocol);

    Api__AuditEvent event = API__AUDIT_EVENT__INIT;
    event.time_us = g_get_real_time() - (boot_time_us() - (int64_t)(record->boot_ns / 1000));
    event.kind =
        record->kind == RECORD_EXEC ? API__AUDIT_KIND__AUDIT_KIND_EXEC : API__AUDIT_KIND__AUDIT_KIND_CONNECT;
    event.denied = record->verdict != VERDICT_ALLOW;
    event.target = *target ? target : address;
    event.reason = reason_of(record->verdict);
    event.pid = record->pid;
    event.command = command;
    event.address = address;
    event.port = record->port;
    event.protocol = record->kind != RECORD_CONNECT    ? protocol
                     : record->protocol == IPPROTO_TCP ? "tcp"
                                                       : "udp";
    hand_in(attachment, &event);
}

void accounting_resume(Attachment *attachment)
{
    sandbox_read_note(attachment->sandbox, &attachment->reported, sizeof attachment->reported);
}

static void sample(void *id, void *value, void *unused)
{
    Attachment *attachment = value;
    const Network *network = attachment->network;
    const Wire__Guest *guest = &attachment->guest;
    Reported before = attachment->reported;
    Reported now = { MAX(sandbox_cpu_us(attachment->sandbox), before.cpu_us),
                     programs_dropped(network->programs, guest->cgroup) };
    if (now.dropped > before.dropped)
        note_dropped(attachment, "connections or programs came faster than the kernel's limit",
                     now.dropped - before.dropped);
    if (now.cpu_us > before.cpu_us) {
        Api__Usage usage = API__USAGE__INIT;
        usage.time_us = g_get_real_time();
        usage.runner = guest->instance->name;
        usage.runner_id = guest->instance->id;
        usage.owner = guest->owner;
        usage.cpu_us = now.cpu_us - before.cpu_us;
        outbox_add_usage(network->outbox, guest->instance->tenant, &usage);
    }
    attachment->reported = now;
    if (now.cpu_us != before.cpu_us || now.dropped != before.dropped)
        sandbox_write_note(attachment->sandbox, &now, sizeof now);
}

void accounting_flush_counters(Attachment *attachment)
{
    programs_read_records(attachment->network->programs, on_record, attachment->network);
    sample(attachment->guest.instance->id, attachment, NULL);
}

static void keep_reading(void *arg)
{
    Network *network = arg;
    do
        programs_read_records(network->programs, on_record, network);
    while (coro_wait_fd(programs_records_fd(network->programs), EV_READ, FOREVER));
}

static void sample_unless_at_rest(void *id, void *value, void *unused)
{
    Attachment *attachment = value;
    if (!attachment->is_at_rest)
        sample(id, attachment, NULL);
    attachment->is_at_rest = attachment->is_frozen;
}

static void keep_sampling(void *arg)
{
    const Network *network = arg;
    while (coro_sleep(SAMPLE_MS))
        g_hash_table_foreach(network->by_id, sample_unless_at_rest, NULL);
}

void accounting_start(Network *network)
{
    g_autofree char *marker = g_build_filename(network->config->state_dir, ALL_STORED_FILE, NULL);
    if (unlink(marker) < 0)
        accounting_note_gap(network, "the node's agent has died, and its last events may be missing");
    coro_spawn(keep_reading, network);
    coro_spawn(keep_sampling, network);
}

void network_flush_ended(Network *network)
{
    outbox_flush(network->outbox, deadline_in(FLUSH_TIMEOUT_MS));
}

gboolean network_flush(Network *network)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    channel_ask(network->bridge, PACKET(FLUSH, flush, EMPTY_BODY), NULL, FLUSH_TIMEOUT_MS, arena, &ignored);
    programs_read_records(network->programs, on_record, network);
    g_hash_table_foreach(network->by_id, sample, NULL);
    return outbox_flush(network->outbox, deadline_in(FLUSH_TIMEOUT_MS));
}

void network_stop(Network *network)
{
    g_autofree char *marker = g_build_filename(network->config->state_dir, ALL_STORED_FILE, NULL);
    g_autoptr(GError) ignored = NULL;
    if (network_flush(network))
        file_replace_quickly(marker, binary_from_string(""), 0600, &ignored);
}
