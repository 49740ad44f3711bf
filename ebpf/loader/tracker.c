#include "ebpf/loader/tracker.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "common/base/file.h"
#include "ebpf/loader/layout.h"
#include "ebpf/loader/pins.h"

/* A pinned program is never replaced, because its count of missed runs would be lost. So if the program
 * changes, it needs another name. */
#define PROGRAM "track_writes"

extern uint8_t tracker_object[], tracker_object_end[];

struct Tracker {
    int program, map;
};

static gboolean install(const char *state_dir, GError **error)
{
    g_autofree char *folder = g_build_filename(state_dir, LAYOUT_FOLDER, NULL),
                    *path = g_build_filename(folder, PROGRAM, NULL);
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        return TRUE;
    struct bpf_object *object =
        pins_load((Binary){ tracker_object_end - tracker_object, tracker_object }, folder, error);
    const struct bpf_program *program = object ? bpf_object__find_program_by_name(object, PROGRAM) : NULL;
    gboolean ok = object && pins_attach(program, -1, folder, error) &&
                  (bpf_obj_pin(bpf_program__fd(program), path) == 0 || fail_errno(error, "pin %s", path));
    bpf_object__close(object);
    return ok;
}

Tracker *tracker_load(const char *state_dir, GError **error)
{
    auto_fd program =
        pins_mount(state_dir, error) && install(state_dir, error) ? pins_open(state_dir, PROGRAM, error) : -1;
    int map = program >= 0 ? pins_open(state_dir, "written", error) : -1;
    return map >= 0 ? g_memdup2(&(Tracker){ .program = g_steal_fd(&program), .map = map }, sizeof(Tracker))
                    : NULL;
}

void tracker_free(Tracker *tracker)
{
    fd_clear(&tracker->program);
    fd_clear(&tracker->map);
    g_free(tracker);
}

uint64_t tracker_misses(const Tracker *tracker)
{
    struct bpf_prog_info info = { 0 };
    if (bpf_obj_get_info_by_fd(tracker->program, &info, &(uint32_t){ sizeof info }) < 0)
        g_error("ask about an eBPF program: %s", g_strerror(errno));
    return info.recursion_misses;
}

gboolean tracker_reset(const Tracker *tracker, uint64_t device, size_t bitmap_bytes)
{
    static const struct written empty;
    for (struct written_key key = { .device = device }; key.region * sizeof empty < bitmap_bytes;
         key.region++) {
        if (bpf_map_update_elem(tracker->map, &key, &empty, BPF_ANY) < 0) {
            tracker_forget(tracker, device);
            return FALSE;
        }
    }
    return TRUE;
}

gboolean tracker_read(const Tracker *tracker, uint64_t device, Binary bitmap)
{
    struct written region;
    for (size_t at = 0; at < bitmap.len; at += sizeof region) {
        if (bpf_map_lookup_elem(tracker->map,
                                &(struct written_key){ .device = device, .region = at / sizeof region },
                                &region) < 0)
            return FALSE;
        memcpy(bitmap.data + at, &region, MIN(sizeof region, bitmap.len - at));
    }
    return TRUE;
}

void tracker_forget(const Tracker *tracker, uint64_t device)
{
    for (struct written_key key = { .device = device }; bpf_map_delete_elem(tracker->map, &key) == 0;)
        key.region++;
}
