/* Checks that an object can be written to the store, read back and deleted. */
#include "common/store/store.h"

#include "cli/doctor/checks.h"
#include "common/base/file.h"
#include "common/crypto/crypto.h"

#define TIMEOUT_MS 5000
#define GROUP "environment"

typedef struct {
    const char *url, *environment_file;
} Subject;

/* Loads the daemons' environment file, so that the store is tried with their keys. */
static gboolean load_variables(const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return TRUE;
    g_autofree char *lines = file_read_text(path, error);
    g_autofree char *text = g_strconcat("[" GROUP "]\n", lines, NULL);
    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!lines)
        return FALSE;
    /* The parser's own message would quote the line, which may hold a secret. */
    if (!g_key_file_load_from_data(file, text, -1, 0, NULL))
        return fail(error, ERR_INVALID, "%s has a line that is not NAME=VALUE", path);
    g_auto(GStrv) names = g_key_file_get_keys(file, GROUP, NULL, NULL);
    for (char **name = names; *name; name++) {
        g_autofree char *quoted = g_key_file_get_value(file, GROUP, *name, NULL),
                        *value = g_shell_unquote(quoted, NULL);
        if (!value)
            return fail(error, ERR_INVALID, "%s: a quote in %s does not end", path, *name);
        if (store_is_variable(*name))
            g_setenv(*name, value, TRUE);
    }
    return TRUE;
}

typedef struct {
    Store *store;
    GError **error;
    Coro *waiter;
    gboolean ended;
} StoreProbe;

static void try_store(void *arg)
{
    StoreProbe *probe = arg;
    g_autofree char *random = random_hex(8), *key = g_strconcat("trial-", random, NULL);
    if (store_put(probe->store, key, binary_from_string(key), probe->error)) {
        g_autoptr(GBytes) back = store_get(probe->store, key, strlen(key), probe->error);
        g_autoptr(GError) ignored = NULL;
        store_delete(probe->store, key, back ? probe->error : &ignored);
    }
    probe->ended = TRUE;
    coro_wake(probe->waiter);
}

/* The attempt is cancelled after a timeout, because the S3 client would keep retrying for a minute. */
static const char *probe_store(const void *arg, Arena *arena, GError **error)
{
    const Subject *subject = arg;
    g_autoptr(Store) store =
        load_variables(subject->environment_file, error) ? store_open(subject->url, error) : NULL;
    if (!store)
        return NULL;
    StoreProbe probe = { .store = store, .error = error, .waiter = coro_self() };
    Coro *prober = coro_start(try_store, &probe);
    for (int64_t deadline = deadline_in(TIMEOUT_MS); !probe.ended && !deadline_passed(deadline);)
        coro_park(deadline);
    coro_stop(prober);
    return *error ? NULL : "an object was written, read and deleted";
}

void doctor_check_store(Report *report, const char *url, const char *environment_file)
{
    const char *remedy = arena_printf(
        report_arena(report),
        "Make the folder or the bucket. For S3, put the AWS_* variables of a key that may write it in %s.",
        environment_file);
    report_check(report, &(Check){ .name = "store", .probe = probe_store, .remedy = remedy }, url,
                 &(Subject){ .url = url, .environment_file = environment_file });
}
