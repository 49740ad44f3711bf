/* Takes libFuzzer's place in the ordinary builds: runs a target on each file of a folder. */
#include "common/base/file.h"
#include "fuzz/fuzz.h"

#define LIMIT_INPUT_BYTES ((size_t)1 << 20)

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) names = argc == 2 ? folder_list(argv[1], &error) : NULL;
    if (!names || !names[0]) {
        g_printerr("%s\n", error ? error->message : "give one folder that has inputs");
        return 2;
    }
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(argv[1], *name, NULL);
        g_autoptr(GBytes) content = file_read(path, LIMIT_INPUT_BYTES, &error);
        g_assert_no_error(error);
        g_printerr("%s\n", path);
        /* The copy has no NUL after it, so that ASan sees a read past the end. */
        Binary input = binary_from_bytes(content);
        g_autofree uint8_t *exact = g_memdup2(input.data, input.len);
        LLVMFuzzerTestOneInput(exact ? exact : input.data, input.len);
    }
    return 0;
}
