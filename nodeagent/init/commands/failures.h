/* Which services fail at every start, and what they have printed. Their supervisors report each failure. */
#pragma once
#include "nodeagent/init/commands/spool.h"

/* Of one service. A zeroed one has none. */
typedef struct {
    uint32_t count; /* In a row. */
    int32_t wait_status;
    bool awaits_output;  /* What the last run has printed may still be in its pipes. */
    uint64_t run_offset; /* Where the output of the next run begins. */
    Buffer output;
} Failures;

/* A status of zero says that the service has recovered or has ended for good. */
void failures_note(Failures *failures, int wait_status);
/* Call this whenever the service's pipes have been read to their end. */
void failures_take_output(Failures *failures, const Spool *spool);
/* Sends WIRE_FAILURE if the service fails at every start. */
void failures_send(const Failures *failures, const char id[WIRE_ID_BYTES], Connection *connection);
void failures_clear(Failures *failures);

/* A number above zero that changes whenever failures_send() would send something else for any service. */
uint64_t failures_version(void);
