/* Records a sandbox's audit events and usage. Repeated events are rate limited, and those over the limit
 * are only counted. The first contact with a host is always recorded: if first contacts come too fast, the
 * sandbox has to wait. */
#pragma once
#include "bridge/guests/guest.h"

/* How full the outbox may be, in percent, before repeated events are dropped and before new flows are
 * refused. The remaining space is for the events of flows that have already started. */
#define BACKLOG_WITHOUT_REPEATS 25
#define BACKLOG_WITHOUT_VISITS 75

typedef struct Journal Journal;

Journal *journal_new(void);
void journal_free(Journal *journal);

/* Records an event, after filling in its time and its runner. May yield. */
void journal_record(Guest *guest, const Api__AuditEvent *event);
void journal_count_dropped(Journal *journal);
/* Queues the sandbox's usage and its count of dropped events for the node agent, and resets both. */
void journal_report(Guest *guest);
