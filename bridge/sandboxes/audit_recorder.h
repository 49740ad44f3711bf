/* Records a sandbox's audit events and usage. Repeated events are rate limited, and those over the limit
 * are only counted. The first contact with a host is always recorded: if first contacts come too fast, the
 * sandbox has to wait. */
#pragma once
#include "bridge/sandboxes/sandbox.h"

/* How full the outbox may be, in percent, before repeated events are dropped and before new flows are
 * refused. The remaining space is for the events of flows that have already started. */
#define BACKLOG_DROPS_REPEATS 25
#define BACKLOG_REFUSES_FLOWS 75

typedef struct AuditRecorder AuditRecorder;

AuditRecorder *audit_recorder_new(void);
void audit_recorder_free(AuditRecorder *recorder);

/* Records an event, after filling in its time and its runner. May yield. */
void audit_recorder_add(BridgeSandbox *sandbox, const Api__AuditEvent *event);
/* Counts an event that could not be recorded. */
void audit_recorder_count_dropped(AuditRecorder *recorder);
/* Queues the sandbox's usage and its count of dropped events for the node agent, and resets both. */
void audit_recorder_report(BridgeSandbox *sandbox);
