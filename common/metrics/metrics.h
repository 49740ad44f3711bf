/* A process's metrics, in Prometheus's text format. For the loop's thread alone. */
#pragma once
#include <glib.h>

#define METRIC_LABELS 2

typedef enum {
    METRIC_COUNTER,
    METRIC_GAUGE,   /* Is emptied by each rendering, so that it is summed afresh for the next. */
    METRIC_SECONDS, /* A histogram. */
    METRIC_RECORD,  /* A gauge of the largest amount so far. */
} MetricType;

/* Static, with the first four set. It is rendered once it has been used. */
typedef struct {
    MetricType type;
    const char *name, *help;
    const char *labels[METRIC_LABELS];
    GTree *series;
} Metric;

/* For a histogram, it counts one observation. The values of the labels follow. They must not be a stranger's
 * choice, as each is kept. */
#define metric_add(metric, amount, ...)                                                                      \
    metric_add_to(metric, (double)(amount), (const char * [METRIC_LABELS + 1]){ "", __VA_ARGS__ } + 1)
void metric_add_to(Metric *metric, double amount, const char *const *values);

/* Appends to `out`, which may have the metrics of another process. A metric that both have becomes one, so
 * their labels must differ. */
void metrics_render(GString *out);
