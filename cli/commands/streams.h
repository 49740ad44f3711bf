/* Prints the events of a stream that each region has for itself, such as the audit stream. */
#pragma once
#include "cli/shell/client.h"

typedef struct {
    const char *method;
    /* It has the fields `region` and `cursor`. The responses have `events` and `cursor`, and each event has
     * `time_us`. */
    const void *request;
    gboolean follows;
    /* Without this, regions come one after the other. It holds all events in memory, and does not apply to a
     * stream that is followed. */
    gboolean sorts_by_time;
    void (*print)(const Cli *cli, const char *region, const void *event);
} RegionalStream;

/* Yields. `regions` ends with NULL. The client must be connected. */
gboolean streams_print(const Cli *cli, const RegionalStream *stream, char *const *regions, GError **error);
