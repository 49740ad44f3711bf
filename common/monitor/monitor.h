/* Serves /metrics and /healthz, over plain HTTP and to anyone. */
#pragma once
#include "common/base/error.h"
#include "common/metrics/metrics.h"

typedef struct {
    /* Adds to the gauges, after its last yield. It may append the metrics of another process. */
    void (*collect)(void *context, GString *out);
    /* NULL if all is well. */
    const char *(*find_trouble)(void *context);
    void *context;
} Monitor;

/* For the life of the process. `address` is IP:PORT; if it is empty, nothing is served. */
gboolean monitor_serve(const char *address, const Monitor *monitor, GError **error);
