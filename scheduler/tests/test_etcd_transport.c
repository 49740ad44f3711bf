/* The transport against a real etcd, without TLS and with it. Most tests here cover a fault of libcurl's
 * HTTP/2 that the transport avoids. */
#include <event2/event.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>

#include "common/base/file.h"
#include "common/crypto/pki.h"
#include "common/loop/socket.h"
#include "common/loop/sync.h"
#include "common/testing/testing.h"
#include "proto/limits.h"
#include "scheduler/etcd/transport.h"

#define TIMEOUT_MS 30000
#define KEYS 300

static Config__Tls tls = CONFIG__TLS__INIT;
static EtcdTransport *plain, *encrypted;
static int plain_port;

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

static int listen_on_any_port(int *port)
{
    struct sockaddr_in address = loopback(0);
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    assert_return_code(bind(fd, (struct sockaddr *)&address, length), errno);
    assert_return_code(listen(fd, SOMAXCONN), errno);
    assert_return_code(getsockname(fd, (struct sockaddr *)&address, &length), errno);
    *port = ntohs(address.sin_port);
    return fd;
}

static char *url_of(const char *scheme, int port)
{
    return arena_printf(testing_arena(), "%s://127.0.0.1:%d", scheme, port);
}

static void die_with_parent(void *unused)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static char *key_of(size_t index, Arena *arena)
{
    return arena_printf(arena, "sized/%zu", index);
}

/* The sizes spread across the sizes of HTTP/2's frames, TLS's records and libcurl's buffers. */
static size_t size_of(size_t index)
{
    return index ? index * 449 : MIB;
}

static gboolean put(EtcdTransport *transport, const char *key, size_t size, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd__TxnRequest request = ETCD__TXN_REQUEST__INIT;
    Etcd__Operation operation = ETCD__OPERATION__INIT;
    operation.put = message_new(arena, &etcd__put__descriptor);
    operation.put->key = (char *)key;
    operation.put->value = (Binary){ .len = size, .data = arena_alloc(arena, size) };
    message_append(arena, &request, operations, &operation);
    return etcd_transport_call(transport, &etcd__kv__descriptor, "Txn", &request, TIMEOUT_MS, arena, error) !=
           NULL;
}

static const Etcd__Page *get(EtcdTransport *transport, const char *key, Arena *arena, GError **error)
{
    Etcd__Range request = ETCD__RANGE__INIT;
    request.key = (char *)key;
    return etcd_transport_call(transport, &etcd__kv__descriptor, "Range", &request, TIMEOUT_MS, arena, error);
}

static int start_etcd(void **state)
{
    int ports[3];
    int fds[] = { listen_on_any_port(&ports[0]), listen_on_any_port(&ports[1]),
                  listen_on_any_port(&ports[2]) };
    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++)
        fd_clear(&fds[i]);
    assert_ok(pki_make_authority(testing_path("ca"), "authority", &error));
    assert_ok(pki_issue(testing_path("ca"), testing_path("etcd"), "etcd", "DNS:localhost", &error));
    tls.ca_file = testing_path("ca.crt");
    plain_port = ports[0];
    char *urls = arena_printf(testing_arena(), "%s,%s", url_of("http", ports[0]), url_of("https", ports[1]));
    char *argv[] = { "etcd",
                     "--data-dir",
                     testing_path("data"),
                     "--listen-client-urls",
                     urls,
                     "--advertise-client-urls",
                     urls,
                     "--listen-peer-urls",
                     url_of("http", ports[2]),
                     "--cert-file",
                     testing_path("etcd.crt"),
                     "--key-file",
                     testing_path("etcd.key"),
                     "--heartbeat-interval=10",
                     "--election-timeout=100",
                     NULL };
    assert_ok(g_spawn_async(NULL, argv, NULL,
                            G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDERR_TO_DEV_NULL,
                            die_with_parent, NULL, NULL, &error));
    plain = etcd_transport_new(url_of("http", ports[0]), &tls);
    encrypted = etcd_transport_new(arena_printf(testing_arena(), "https://localhost:%d", ports[1]), &tls);
    for (int64_t deadline = deadline_in(TIMEOUT_MS);; coro_sleep(20)) {
        g_autoptr(GError) ignored = NULL;
        if (put(plain, "ready", 1, &ignored))
            return 0;
        assert_false(deadline_passed(deadline));
    }
}

static gboolean put_and_get(void *transport, size_t index, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *key = key_of(index, arena);
    const Etcd__Page *page =
        put(transport, key, size_of(index), error) ? get(transport, key, arena, error) : NULL;
    return page && ((page->n_pairs == 1 && page->pairs[0]->value.len == size_of(index)) ||
                    fail(error, ERR_INTERNAL, "%s has the wrong value", key));
}

static void test_more_calls_than_connections_all_get_their_answers(void **state)
{
    assert_ok(parallel_for(KEYS, 150, put_and_get, plain, &error));
    assert_ok(parallel_for(KEYS, 150, put_and_get, encrypted, &error));
}

static EtcdWatch *start_watch(EtcdTransport *transport, const char *key, int64_t timeout_ms, GError **error)
{
    Etcd__WatchRequest request = ETCD__WATCH_REQUEST__INIT;
    request.start = message_new(testing_arena(), &etcd__watch_start__descriptor);
    request.start->key = (char *)key;
    return etcd_transport_watch(transport, &request, timeout_ms, error);
}

/* Each event is awaited before the next write, so one that is left in a buffer fails the test. Each watch
 * after the first gets the connection of a watch that was freed with an unread event. */
static void check_watches(EtcdTransport *transport)
{
    for (size_t first = 0; first < KEYS; first += KEYS / 3) {
        g_autoptr(EtcdWatch) watch = NULL;
        assert_ok(watch = start_watch(transport, "watched", TIMEOUT_MS, &error));
        assert_ok(etcd_watch_next(watch, testing_arena(), &error)); /* etcd confirms the watch. */
        for (size_t index = first; index < first + KEYS / 3; index += 2) {
            g_autoptr(Arena) arena = arena_new();
            const Etcd__WatchResponse *response = NULL;
            assert_ok(put(transport, "watched", size_of(index), &error));
            assert_ok(response = etcd_watch_next(watch, arena, &error));
            assert_int_equal(response->events[0]->pair->value.len, size_of(index));
        }
        assert_ok(put(transport, "watched", 100 * KIB, &error));
    }
}

static void test_a_watch_delivers_events_of_every_size_at_once(void **state)
{
    check_watches(plain);
    check_watches(encrypted);
}

static void test_a_watch_ends_at_its_timeout_or_when_it_is_aborted(void **state)
{
    g_autoptr(EtcdWatch) brief = NULL, aborted = NULL;
    assert_ok(aborted = start_watch(plain, "quiet", TIMEOUT_MS, &error));
    assert_ok(etcd_watch_next(aborted, testing_arena(), &error));
    etcd_transport_abort_watches(plain, "on purpose");
    assert_fails(etcd_watch_next(aborted, testing_arena(), &error), ERR_UNAVAILABLE, "on purpose");

    assert_ok(brief = start_watch(plain, "quiet", 100, &error));
    assert_fails(etcd_watch_next(brief, testing_arena(), &error) &&
                     etcd_watch_next(brief, testing_arena(), &error),
                 ERR_TIMEOUT, "in time");
}

/* ---- A proxy that can lose an answer */

static gboolean loses_next_answer;

typedef struct {
    int from, to;
    gboolean carries_answers;
} Direction;

static void relay(void *arg)
{
    const Direction *direction = arg;
    g_autoptr(GError) ignored = NULL;
    uint8_t data[4096];
    for (ssize_t size; (size = socket_read(direction->from, data, sizeof data, &ignored)) > 0;) {
        if (direction->carries_answers && loses_next_answer) {
            /* The first bytes from etcd may precede its write, so this waits until the write shows. */
            for (const Etcd__Page *page;
                 (page = get(plain, "once", testing_arena(), &ignored)) && !page->n_pairs;)
                coro_sleep(10);
            loses_next_answer = FALSE;
            /* The close then resets the connection, which is when libcurl would send again. */
            struct linger reset = { .l_onoff = 1 };
            setsockopt(direction->to, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
            return;
        }
        if (!socket_write(direction->to, (Binary){ .len = size, .data = data }, &ignored))
            break;
    }
    shutdown(direction->to, SHUT_RDWR);
}

static void serve_proxy(void *listener)
{
    while (coro_wait_fd(*(int *)listener, EV_READ, FOREVER)) {
        auto_fd client = accept4(*(int *)listener, NULL, NULL, SOCK_NONBLOCK);
        auto_fd server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        struct sockaddr_in address = loopback(plain_port);
        g_assert(connect(server, (struct sockaddr *)&address, sizeof address) == 0 || errno == EINPROGRESS);
        Direction requests = { .from = client, .to = server };
        g_autoptr(Coro) sender = coro_start(relay, &requests);
        relay(&(Direction){ .from = server, .to = client, .carries_answers = TRUE });
    }
}

static void test_a_write_whose_answer_is_lost_is_not_sent_again(void **state)
{
    static int listener, port;
    static EtcdTransport *proxied;
    listener = listen_on_any_port(&port);
    coro_spawn(serve_proxy, &listener);
    proxied = etcd_transport_new(url_of("http", port), &tls);
    assert_ok(put(proxied, "opens the connection", 1, &error));
    loses_next_answer = TRUE;
    assert_fails(put(proxied, "once", 1, &error), ERR_UNAVAILABLE, "call 127.0.0.1");
    const Etcd__Page *page = NULL;
    assert_ok(page = get(proxied, "once", testing_arena(), &error));
    assert_int_equal(page->pairs[0]->version, 1);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_more_calls_than_connections_all_get_their_answers, start_etcd),
        cmocka_unit_test(test_a_watch_delivers_events_of_every_size_at_once),
        cmocka_unit_test(test_a_watch_ends_at_its_timeout_or_when_it_is_aborted),
        cmocka_unit_test(test_a_write_whose_answer_is_lost_is_not_sent_again),
    };
    testing_main(tests);
}
