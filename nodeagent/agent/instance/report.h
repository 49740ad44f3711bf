/* Tells the schedulers whether a running instance is frozen, has a problem, or wants to hibernate. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Part of an instance. */
typedef struct {
    char *snapshot_problem;      /* Why the last snapshot has failed, or NULL. */
    const char *service_problem; /* Which service fails at every start, or NULL. It belongs to services.c. */
    gboolean is_due, is_sending;
    Cond sent;
} Report;

/* Never yields. Sends a new report in the background, and repeats that until a scheduler has it. */
void report_send_soon(Instance *instance);
/* Yields, for a bounded time, until a scheduler has the latest report. */
void report_await(Instance *instance);
/* Never yields. If `cause` is ERR_DAMAGED from the instance's disk, this freezes the sandbox, reports that,
 * and has the disk repaired. Any other cause, and NULL, is ignored. */
void report_disk_error(Instance *instance, const GError *cause);
