#include "ebpf/loader/writers.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mount.h>

#include "common/base/file.h"
#include "ebpf/loader/layout.h"
#include "ebpf/loader/pins.h"

extern uint8_t writers_object[], writers_object_end[];

struct Writers {
    int map;
};

static gboolean install(const char *state_dir, GError **error)
{
    /* If ext4 is a module, this makes the kernel load it, and with it the tracepoints. */
    auto_fd ext4 = fsopen("ext4", FSOPEN_CLOEXEC);
    if (ext4 < 0)
        return fail_errno(error, "use ext4");
    g_autofree char *folder = g_build_filename(state_dir, LAYOUT_FOLDER, NULL);
    struct bpf_object *object =
        pins_load((Binary){ writers_object_end - writers_object, writers_object }, folder, error);
    gboolean ok = object != NULL;
    for (struct bpf_program *program = NULL; ok && (program = bpf_object__next_program(object, program));)
        ok = pins_attach(program, -1, folder, error);
    bpf_object__close(object);
    return ok;
}

Writers *writers_load(const char *state_dir, GError **error)
{
    int map = pins_mount(state_dir, error) && install(state_dir, error)
                  ? pins_open(state_dir, "writers", error)
                  : -1;
    if (map < 0) {
        g_prefix_error(error, "count the sandboxes' writes with eBPF: ");
        return NULL;
    }
    return g_memdup2(&(Writers){ .map = map }, sizeof(Writers));
}

gboolean writers_watch(const Writers *writers, uint64_t cgroup, GError **error)
{
    return bpf_map_update_elem(writers->map, &cgroup, &(uint64_t){ 0 }, BPF_NOEXIST) == 0 ||
           errno == EEXIST || fail_errno(error, "add the sandbox to the eBPF map of writers");
}

uint64_t writers_count(const Writers *writers, uint64_t cgroup)
{
    uint64_t count = 0;
    bpf_map_lookup_elem(writers->map, &cgroup, &count);
    return count;
}

void writers_forget(const Writers *writers, uint64_t cgroup)
{
    bpf_map_delete_elem(writers->map, &cgroup);
}
