/* What the unit tests share. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/file.h"
#include "common/loop/coro.h"

/* cmocka has its own fail(). */
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#pragma pop_macro("fail")

/* Runs the tests in a coroutine, and exits. */
#define testing_main(tests) testing_run(tests, G_N_ELEMENTS(tests))
G_GNUC_NORETURN void testing_run(const struct CMUnitTest *tests, size_t count);

/* Memory, and a path in a folder, that last until the program ends. */
Arena *testing_arena(void);
char *testing_path(const char *name);
/* Writes a file there, with its folders, and returns the path. */
char *testing_file(const char *name, const char *content);

/* Takes ownership of the bytes. */
void assert_bytes(GBytes *taken, const char *expected);

/* Both evaluate a call that is given `&error`. */
#define assert_ok(call)                                                                                      \
    do {                                                                                                     \
        GError *error = NULL;                                                                                \
        testing_check_ok(!!(call), &error, __FILE__, __LINE__);                                              \
    } while (0)
#define assert_fails(call, code, text)                                                                       \
    do {                                                                                                     \
        GError *error = NULL;                                                                                \
        testing_check_fails(!!(call), &error, code, text, __FILE__, __LINE__);                               \
    } while (0)

void testing_check_ok(gboolean result, GError **error, const char *file, int line);
void testing_check_fails(gboolean result, GError **error, ErrorCode code, const char *text, const char *file,
                         int line);

/* For a call whose result the test checks by itself. The program aborts at the next use of this function, or
 * when it ends, if the call has failed. */
GError **unexpected_error(void);

/* For a call whose error the test does not look at. */
GError **testing_ignored(void);
