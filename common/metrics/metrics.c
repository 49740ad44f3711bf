#include "common/metrics/metrics.h"

#include <inttypes.h>

#include "common/base/text.h"

static const double bounds[] = { 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60 };

typedef struct {
    double sum;
    uint64_t count, up_to[G_N_ELEMENTS(bounds)];
} Series;

static GQueue metrics;

static char *format_labels(const Metric *metric, const char *const *values)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < METRIC_LABELS && metric->labels[i]; i++) {
        g_autofree char *value = g_strescape(values[i], NULL);
        g_string_append(g_string_append(text, i ? "," : ""), metric->labels[i]);
        g_string_append_c(g_string_append(g_string_append(text, "=\""), value), '"');
    }
    return g_string_free(text, FALSE);
}

void metric_add_to(Metric *metric, double amount, const char *const *values)
{
    if (!metric->series) {
        metric->series = g_tree_new_full(text_compare, NULL, g_free, g_free);
        g_queue_push_tail(&metrics, metric);
    }
    g_autofree char *labels = format_labels(metric, values);
    Series *series = g_tree_lookup(metric->series, labels);
    if (!series)
        g_tree_insert(metric->series, g_steal_pointer(&labels), series = g_new0(Series, 1));
    series->sum = metric->type == METRIC_RECORD ? MAX(series->sum, amount) : series->sum + amount;
    series->count++;
    for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++)
        series->up_to[i] += amount <= bounds[i];
}

static void render_sample(GString *out, const char *name, const char *ending, const char *labels,
                          double value)
{
    g_string_append_printf(out, "%s%s%s%s%s %.15g\n", name, ending, *labels ? "{" : "", labels,
                           *labels ? "}" : "", value);
}

static void render_histogram(GString *out, const char *name, const char *labels, const Series *series)
{
    const char *comma = *labels ? "," : "";
    for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++)
        g_string_append_printf(out, "%s_bucket{%s%sle=\"%g\"} %" PRIu64 "\n", name, labels, comma, bounds[i],
                               series->up_to[i]);
    g_string_append_printf(out, "%s_bucket{%s%sle=\"+Inf\"} %" PRIu64 "\n", name, labels, comma,
                           series->count);
    render_sample(out, name, "_sum", labels, series->sum);
    render_sample(out, name, "_count", labels, (double)series->count);
}

/* Prometheus's format allows one heading for a metric, with all its samples below. If the text already has
 * the metric, this moves its block to the end, where more samples can follow. */
static void render_heading(GString *out, const Metric *metric, const char *type)
{
    g_autofree char *heading =
        g_strdup_printf("# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name, type);
    const char *start = strstr(out->str, heading);
    if (!start) {
        g_string_append(out, heading);
        return;
    }
    const char *end = strstr(start, "\n# HELP ");
    g_autofree char *block = end ? g_strndup(start, end + 1 - start) : g_strdup(start);
    g_string_erase(out, start - out->str, (gssize)strlen(block));
    g_string_append(out, block);
}

void metrics_render(GString *out)
{
    static const char *const types[] = { "counter", "gauge", "histogram", "gauge" };
    for (const GList *item = metrics.head; item; item = item->next) {
        const Metric *metric = item->data;
        render_heading(out, metric, types[metric->type]);
        for (GTreeNode *at = g_tree_node_first(metric->series); at; at = g_tree_node_next(at)) {
            const Series *series = g_tree_node_value(at);
            if (metric->type == METRIC_SECONDS)
                render_histogram(out, metric->name, g_tree_node_key(at), series);
            else
                render_sample(out, metric->name, "", g_tree_node_key(at), series->sum);
        }
        if (metric->type == METRIC_GAUGE)
            g_tree_remove_all(metric->series);
    }
}
