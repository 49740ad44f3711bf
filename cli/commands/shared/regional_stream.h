/* Prints the events of a stream that each region has for itself, such as the audit stream. */
#pragma once
#include "cli/shell/client.h"

typedef struct {
    const char *method;
    /* The request must have the fields `region` and `cursor`. The responses must have `events` and
     * `cursor`, and each event `time_us`. */
    const void *request;
    gboolean follows;
    /* If not set, regions are printed one after the other. Sorting holds all events in memory, and does
     * not apply to a stream that is followed. */
    gboolean sorts_by_time;
    void (*print)(const Cli *cli, const char *region, const void *event);
} RegionalStream;

/* Yields. `regions` ends with NULL. The client must be connected. */
gboolean regional_stream_print(const Cli *cli, const RegionalStream *stream, char *const *regions,
                               GError **error);
