#include "bridge/guests/journal.h"

#include "common/metrics/metrics.h"

#define REPEATS_PER_SECOND 50
#define FIRST_CONTACTS_PER_SECOND 100
/* The set of known contacts is cleared after this time or at this size. Every contact then counts as a
 * first one again. */
#define MEMORY_MS (3600 * 1000L)
#define LIMIT_CONTACTS 4096

struct Journal {
    GHashTable *contacts;
    int64_t forget_at;
    Pace repeats, first_contacts;
    uint64_t dropped;
};

Journal *journal_new(void)
{
    Journal *journal = g_new0(Journal, 1);
    journal->contacts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return journal;
}

void journal_free(Journal *journal)
{
    g_hash_table_unref(journal->contacts);
    g_free(journal);
}

static gboolean is_first_contact(Journal *journal, const Api__AuditEvent *event)
{
    if (deadline_passed(journal->forget_at) || g_hash_table_size(journal->contacts) == LIMIT_CONTACTS) {
        g_hash_table_remove_all(journal->contacts);
        journal->forget_at = deadline_in(MEMORY_MS);
    }
    char kind[] = { (char)('0' + event->kind), event->denied ? '-' : '+', '\0' };
    return g_hash_table_add(journal->contacts,
                            g_strjoin(" ", kind, event->secret, event->method, event->target, NULL));
}

/* Queues an event for the node agent. A sandbox controls some of the texts, and a text that is not UTF-8
 * would make the whole batch undecodable, so the texts are repaired first. */
static void hand_in(const Guest *guest, Api__AuditEvent event)
{
    const Cluster__Instance *instance = guest->about->instance;
    g_autofree char *target = g_utf8_make_valid(event.target, -1),
                    *reason = g_utf8_make_valid(event.reason, -1);
    event.target = target;
    event.reason = reason;
    event.time_us = g_get_real_time();
    event.runner = instance->name;
    event.runner_id = instance->id;
    event.owner = guest->about->owner;
    outbox_add_event(guest->bridge->outbox, instance->tenant, &event);
}

void journal_record(Guest *guest, const Api__AuditEvent *event)
{
    static Metric events = { METRIC_COUNTER,
                             "torpor_bridge_events_total",
                             "Lookups, connections and requests, as the audit has them.",
                             { "kind", "verdict" } };
    Journal *journal = guest->journal;
    metric_add(&events, 1, enum_word(&api__audit_kind__descriptor, event->kind),
               event->denied ? "deny" : "allow");
    if (is_first_contact(journal, event)) {
        hand_in(guest, *event);
        pace_wait(&journal->first_contacts, FIRST_CONTACTS_PER_SECOND);
    } else if (outbox_percent_full(guest->bridge->outbox) < BACKLOG_WITHOUT_REPEATS &&
               pace_take(&journal->repeats, REPEATS_PER_SECOND)) {
        hand_in(guest, *event);
    } else {
        journal->dropped++;
    }
}

void journal_count_dropped(Journal *journal)
{
    journal->dropped++;
}

void journal_report(Guest *guest)
{
    if (guest->journal->dropped) {
        Api__AuditEvent event = API__AUDIT_EVENT__INIT;
        event.kind = API__AUDIT_KIND__AUDIT_KIND_DROPPED;
        event.reason = "DNS queries, connections or requests came faster than the bridge's limit";
        event.count = guest->journal->dropped;
        guest->journal->dropped = 0;
        hand_in(guest, event);
    }
    Api__Usage usage = guest->usage;
    if (!protobuf_c_message_get_packed_size(&usage.base))
        return;
    static Metric bytes = {
        METRIC_COUNTER, "torpor_bridge_bytes_total", "Relayed for sandboxes.", { "direction" }
    };
    metric_add(&bytes, usage.sent_bytes, "sent");
    metric_add(&bytes, usage.received_bytes, "received");
    usage.time_us = g_get_real_time();
    usage.runner = guest->about->instance->name;
    usage.runner_id = guest->about->instance->id;
    usage.owner = guest->about->owner;
    outbox_add_usage(guest->bridge->outbox, guest->about->instance->tenant, &usage);
    guest->usage = (Api__Usage)API__USAGE__INIT;
}
