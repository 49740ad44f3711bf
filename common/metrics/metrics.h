/* A process's metrics, in Prometheus's text format. Only the loop's thread may use them. */
#pragma once
#include <glib.h>

#define METRIC_LABELS 2

typedef enum {
    METRIC_COUNTER,
    METRIC_GAUGE,   /* Each rendering resets a gauge, so it must be summed again before the next. */
    METRIC_SECONDS, /* A histogram. */
    METRIC_RECORD,  /* A gauge that keeps the largest value so far. */
} MetricType;

/* Declare a metric as static, and set its type, name, help and labels. It is rendered once it has been
 * used. */
typedef struct {
    MetricType type;
    const char *name, *help;
    const char *labels[METRIC_LABELS];
    GTree *series;
} Metric;

/* Adds to a metric, or for a histogram records one observation. The values of the labels follow. Each
 * combination is kept forever, so the values must not come from an untrusted caller. */
#define metric_add(metric, amount, ...)                                                                      \
    metric_add_to(metric, (double)(amount), (const char * [METRIC_LABELS + 1]){ "", __VA_ARGS__ } + 1)
void metric_add_to(Metric *metric, double amount, const char *const *values);

/* Appends to `out`, which may have the metrics of another process. A metric that both have becomes one, so
 * their labels must differ. */
void metrics_render(GString *out);
