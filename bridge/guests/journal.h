/* A guest's audit events and usage. Repeats are limited in rate, and counted past it. A first contact with a
 * host is always kept: if those come too fast, it is the guest that waits. */
#pragma once
#include "bridge/guests/guest.h"

/* In percent of the outbox. What is left past the second is for the visits that are under way. */
#define BACKLOG_WITHOUT_REPEATS 25
#define BACKLOG_WITHOUT_VISITS 75

typedef struct Journal Journal;

Journal *journal_new(void);
void journal_free(Journal *journal);

/* Fills in the time and the runner. May yield. */
void journal_record(Guest *guest, const Api__AuditEvent *event);
void journal_count_dropped(Journal *journal);
/* Hands in the usage and the count of dropped events. */
void journal_report(Guest *guest);
