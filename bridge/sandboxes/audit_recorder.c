#include "bridge/sandboxes/audit_recorder.h"

#include "common/metrics/metrics.h"

#define REPEAT_RATE ((Rate){ .per_second = 50, .burst = 1000 })
#define FIRST_CONTACT_RATE ((Rate){ .per_second = 100, .burst = 1000 })
/* The set of known contacts is cleared after this time or at this size. Every contact then counts as a
 * first one again. */
#define REMEMBER_CONTACTS_MS (3600 * 1000L)
#define LIMIT_CONTACTS 4096

struct AuditRecorder {
    GHashTable *contacts;
    int64_t forget_at;
    RateLimiter repeats, first_contacts;
    uint64_t dropped;
};

AuditRecorder *audit_recorder_new(void)
{
    AuditRecorder *recorder = g_new0(AuditRecorder, 1);
    recorder->contacts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return recorder;
}

void audit_recorder_free(AuditRecorder *recorder)
{
    g_hash_table_unref(recorder->contacts);
    g_free(recorder);
}

static gboolean is_first_contact(AuditRecorder *recorder, const Api__AuditEvent *event)
{
    if (deadline_passed(recorder->forget_at) || g_hash_table_size(recorder->contacts) == LIMIT_CONTACTS) {
        g_hash_table_remove_all(recorder->contacts);
        recorder->forget_at = deadline_in(REMEMBER_CONTACTS_MS);
    }
    char kind[] = { (char)('0' + event->kind), event->denied ? '-' : '+', '\0' };
    return g_hash_table_add(recorder->contacts,
                            g_strjoin(" ", kind, event->secret, event->method, event->target, NULL));
}

/* Queues an event for the node agent. A sandbox controls some of the texts, and a text that is not UTF-8
 * would make the whole batch undecodable, so the texts are repaired first. */
static void queue_event(const BridgeSandbox *sandbox, Api__AuditEvent event)
{
    const Cluster__Instance *instance = sandbox->description->instance;
    g_autofree char *target = g_utf8_make_valid(event.target, -1),
                    *reason = g_utf8_make_valid(event.reason, -1);
    event.target = target;
    event.reason = reason;
    event.time_us = g_get_real_time();
    event.runner = instance->name;
    event.runner_id = instance->id;
    event.owner = sandbox->description->owner;
    outbox_add_event(sandbox->bridge->outbox, instance->tenant, &event);
}

void audit_recorder_add(BridgeSandbox *sandbox, const Api__AuditEvent *event)
{
    static Metric events = { .type = METRIC_COUNTER,
                             .name = "torpor_bridge_events_total",
                             .help = "Lookups, connections and requests, as the audit has them.",
                             .labels = { "kind", "verdict" } };
    AuditRecorder *recorder = sandbox->recorder;
    metric_add(&events, 1, enum_word(&api__audit_kind__descriptor, event->kind),
               event->denied ? "deny" : "allow");
    int64_t now_us = g_get_monotonic_time();
    if (is_first_contact(recorder, event)) {
        queue_event(sandbox, *event);
        int64_t wait_us = rate_limiter_reserve(&recorder->first_contacts, FIRST_CONTACT_RATE, now_us);
        if (wait_us)
            coro_sleep(wait_us / 1000);
    } else if (outbox_percent_full(sandbox->bridge->outbox) < BACKLOG_DROPS_REPEATS &&
               rate_limiter_take(&recorder->repeats, REPEAT_RATE, now_us)) {
        queue_event(sandbox, *event);
    } else {
        recorder->dropped++;
    }
}

void audit_recorder_count_dropped(AuditRecorder *recorder)
{
    recorder->dropped++;
}

void audit_recorder_report(BridgeSandbox *sandbox)
{
    if (sandbox->recorder->dropped) {
        Api__AuditEvent event = API__AUDIT_EVENT__INIT;
        event.kind = API__AUDIT_KIND__AUDIT_KIND_DROPPED;
        event.reason = "DNS queries, connections or requests came faster than the bridge's limit";
        event.count = sandbox->recorder->dropped;
        sandbox->recorder->dropped = 0;
        queue_event(sandbox, event);
    }
    Api__Usage usage = sandbox->usage;
    if (!protobuf_c_message_get_packed_size(&usage.base))
        return;
    static Metric bytes = { .type = METRIC_COUNTER,
                            .name = "torpor_bridge_bytes_total",
                            .help = "Relayed for sandboxes.",
                            .labels = { "direction" } };
    metric_add(&bytes, usage.sent_bytes, "sent");
    metric_add(&bytes, usage.received_bytes, "received");
    usage.time_us = g_get_real_time();
    usage.runner = sandbox->description->instance->name;
    usage.runner_id = sandbox->description->instance->id;
    usage.owner = sandbox->description->owner;
    outbox_add_usage(sandbox->bridge->outbox, sandbox->description->instance->tenant, &usage);
    sandbox->usage = (Api__Usage)API__USAGE__INIT;
}
