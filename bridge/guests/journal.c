#include "bridge/guests/journal.h"

#define BURST 1000
#define REPEATS_PER_SECOND 50
#define FIRST_CONTACTS_PER_SECOND 100
/* After either, every contact is a first one again. */
#define MEMORY_MS (3600 * 1000L)
#define LIMIT_CONTACTS 4096

struct Journal {
    GHashTable *contacts;
    int64_t forget_at;
    int64_t repeats_due, first_contacts_due; /* When each allowance will be whole again. */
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

/* How long one more event would have to wait. */
static int64_t delay_us(int64_t *due, int per_second)
{
    int64_t now = g_get_monotonic_time();
    *due = MAX(*due, now);
    return *due - now - (int64_t)(BURST - 1) * G_USEC_PER_SEC / per_second;
}

static gboolean is_first_contact(Journal *journal, const Api__AuditEvent *event)
{
    if (deadline_passed(journal->forget_at) || g_hash_table_size(journal->contacts) == LIMIT_CONTACTS) {
        g_hash_table_remove_all(journal->contacts);
        journal->forget_at = deadline_in(MEMORY_MS);
    }
    char kind[] = { (char)('0' + event->kind), event->denied ? '-' : '+', '\0' };
    return g_hash_table_add(journal->contacts, g_strconcat(kind, event->secret, " ", event->target, NULL));
}

static void hand_in(const Guest *guest, Api__AuditEvent *event)
{
    const Cluster__Instance *instance = guest->about->instance;
    event->time_us = g_get_real_time();
    event->runner = instance->name;
    event->runner_id = instance->id;
    event->owner = guest->about->owner;
    outbox_add_event(guest->bridge->outbox, instance->tenant, event);
}

void journal_record(Guest *guest, Api__AuditEvent *event)
{
    Journal *journal = guest->journal;
    if (is_first_contact(journal, event)) {
        int64_t wait_us = delay_us(&journal->first_contacts_due, FIRST_CONTACTS_PER_SECOND);
        journal->first_contacts_due += G_USEC_PER_SEC / FIRST_CONTACTS_PER_SECOND;
        hand_in(guest, event);
        if (wait_us > 0)
            coro_sleep(wait_us / 1000);
    } else if (delay_us(&journal->repeats_due, REPEATS_PER_SECOND) <= 0) {
        journal->repeats_due += G_USEC_PER_SEC / REPEATS_PER_SECOND;
        hand_in(guest, event);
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
        hand_in(guest, &event);
    }
    Api__Usage usage = guest->usage;
    if (!protobuf_c_message_get_packed_size(&usage.base))
        return;
    usage.time_us = g_get_real_time();
    usage.runner = guest->about->instance->name;
    usage.runner_id = guest->about->instance->id;
    usage.owner = guest->about->owner;
    outbox_add_usage(guest->bridge->outbox, guest->about->instance->tenant, &usage);
    guest->usage = (Api__Usage)API__USAGE__INIT;
}
