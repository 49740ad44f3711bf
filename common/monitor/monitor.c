#include "common/monitor/monitor.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/coro.h"

#define LIMIT_SCRAPES 16
#define LIMIT_HEADER_BYTES 8192
#define TIMEOUT_S 10

static Monitor this_monitor;
static unsigned scrapes;

static void reply(struct evhttp_request *request, int status, const char *text)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text));
    evhttp_send_reply(request, status, NULL, NULL);
}

static void collect_process(void)
{
    static Metric build = {
        .type = METRIC_GAUGE, .name = "torpor_build_info", .help = "The release.", .labels = { "version" }
    };
    static Metric cpu = { .type = METRIC_COUNTER,
                          .name = "process_cpu_seconds_total",
                          .help = "CPU time of the process." };
    static Metric memory = { .type = METRIC_GAUGE,
                             .name = "process_resident_memory_bytes",
                             .help = "Its resident memory." };
    static Metric heap = { .type = METRIC_GAUGE,
                           .name = "torpor_heap_bytes",
                           .help = "What it has allocated and not freed." };
    static int64_t counted_us;
    struct rusage usage = { 0 };
    getrusage(RUSAGE_SELF, &usage);
    int64_t used_us = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * G_USEC_PER_SEC +
                      usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
    metric_add(&cpu, (double)(used_us - counted_us) / G_USEC_PER_SEC);
    counted_us = used_us;
    struct mallinfo2 allocated = mallinfo2();
    metric_add(&heap, (double)(allocated.uordblks + allocated.hblkhd));
    g_autoptr(GError) ignored = NULL;
    g_autofree char *pages = file_read_text("/proc/self/statm", &ignored);
    if (pages)
        metric_add(&memory, g_ascii_strtoll(strchr(pages, ' '), NULL, 10) * sysconf(_SC_PAGESIZE));
    metric_add(&build, 1, TORPOR_VERSION);
}

static void scrape(void *request)
{
    g_autoptr(GString) text = g_string_new(NULL);
    this_monitor.collect(this_monitor.context, text);
    collect_process();
    metrics_render(text);
    reply(request, HTTP_OK, text->str);
    scrapes--;
}

static void on_metrics(struct evhttp_request *request, void *unused)
{
    if (scrapes == LIMIT_SCRAPES) {
        reply(request, HTTP_SERVUNAVAIL, "too many scrapes are under way\n");
        return;
    }
    scrapes++;
    coro_spawn(scrape, request);
}

static void on_health(struct evhttp_request *request, void *unused)
{
    const char *trouble = this_monitor.find_trouble(this_monitor.context);
    g_autofree char *line = g_strconcat(trouble ? trouble : "ok", "\n", NULL);
    reply(request, trouble ? HTTP_SERVUNAVAIL : HTTP_OK, line);
}

gboolean monitor_serve(const char *address, const Monitor *monitor, GError **error)
{
    static struct evhttp *server;
    struct sockaddr_storage parsed;
    int size = sizeof parsed;
    g_autofree char *shown = text_excerpt(address);
    if (!*address)
        return TRUE;
    /* An IPv6 address has its port in the same place. */
    if (evutil_parse_sockaddr_port(address, (struct sockaddr *)&parsed, &size) < 0 ||
        !((struct sockaddr_in *)&parsed)->sin_port)
        return fail(error, ERR_INVALID, "metrics_listen: \"%s\" is not IP:PORT", shown);
    struct evconnlistener *listener =
        evconnlistener_new_bind(loop_base(), NULL, NULL, LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, -1,
                                (struct sockaddr *)&parsed, size);
    if (!listener)
        return fail_errno(error, "metrics_listen: listen on %s", shown);
    this_monitor = *monitor;
    server = evhttp_new(loop_base());
    evhttp_set_allowed_methods(server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(server, LIMIT_HEADER_BYTES);
    evhttp_set_max_body_size(server, 0);
    evhttp_set_timeout(server, TIMEOUT_S);
    evhttp_set_cb(server, "/metrics", on_metrics, NULL);
    evhttp_set_cb(server, "/healthz", on_health, NULL);
    evhttp_bind_listener(server, listener);
    return TRUE;
}
