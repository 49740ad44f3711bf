/* Serves /metrics and /healthz, over plain HTTP and to anyone. */
#pragma once
#include "common/base/error.h"
#include "common/metrics/metrics.h"

typedef struct {
    /* Sets the gauges, and must not yield once it has begun to. It may append the metrics of another process
     * to `out`. */
    void (*collect)(void *context, GString *out);
    /* Returns why the daemon is unhealthy, or NULL. */
    const char *(*find_trouble)(void *context);
    void *context;
} Monitor;

/* Serves for the life of the process. `address` is IP:PORT; if it is empty, nothing is served. */
gboolean monitor_serve(const char *address, const Monitor *monitor, GError **error);
