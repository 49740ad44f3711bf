/* The YAML reader, with a template: what it accepts is written in a way that reads back the same. */
#include "common/config/yaml.h"

#include <sys/mman.h>

#include "common/base/file.h"
#include "fuzz/fuzz.h"
#include "torpor/v1/api.pb-c.h"

static void *read_template(Binary text, Arena *arena, GError **error)
{
    auto_fd file = memfd_create("template", MFD_CLOEXEC);
    if (file < 0 || !fd_write_all(file, text.data, text.len))
        g_error("cannot make a file: %s", g_strerror(errno));
    return yaml_read(arena, &api__template__descriptor, arena_printf(arena, "/proc/self/fd/%d", file), error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    const void *spec = read_template((Binary){ size, (uint8_t *)data }, arena, &error);
    g_assert(spec || error_is(error, ERR_INVALID));
    g_autofree char *text = spec ? yaml_format(spec) : NULL;
    if (!text || !*text)
        return 0;
    const void *again = read_template(binary_from_string(text), arena, &error);
    g_assert_no_error(error);
    g_autofree char *text_again = yaml_format(again);
    g_assert_cmpstr(text_again, ==, text);
    return 0;
}
