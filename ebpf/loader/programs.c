#include "ebpf/loader/programs.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>

#include "common/base/file.h"
#include "ebpf/loader/pins.h"

extern uint8_t programs_object[], programs_object_end[];

struct Programs {
    struct bpf_object *object;
    struct ring_buffer *ring;
    int runners, deadline, listeners, steer;
    RecordFunc func;
    void *context;
};

static gboolean attach_all(const Programs *programs, const char *cgroup_path, const char *folder,
                           GError **error)
{
    auto_fd cgroup = open(cgroup_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cgroup < 0)
        return fail_errno(error, "open %s", cgroup_path);
    struct bpf_program *program = NULL;
    bpf_object__for_each_program (program, programs->object)
        if (bpf_program__fd(program) != programs->steer && !pins_attach(program, cgroup, folder, error))
            return FALSE;
    return TRUE;
}

/* Writes the operator's egress policy to the map. Ranges from an earlier config stay in the map, and their
 * verdicts are recomputed. */
static gboolean write_egress_policy(int map, const EgressPolicy *reach, GError **error)
{
    g_autoptr(GArray) ranges = egress_policy_boundaries(reach);
    g_array_append_val(ranges, (Range){ 0 });
    struct reach_key key;
    for (const void *last = NULL; bpf_map_get_next_key(map, last, &key) == 0; last = &key)
        g_array_append_val(ranges, ((Range){ .base = ntohl(key.address), .bits = key.bits }));
    for (guint i = 0; i < ranges->len; i++) {
        Range range = g_array_index(ranges, Range, i);
        uint32_t refused = egress_policy_refusal(reach, range, FALSE) != NULL;
        if (bpf_map_update_elem(map, &(struct reach_key){ .bits = range.bits, .address = htonl(range.base) },
                                &refused, BPF_ANY) < 0)
            return fail_errno(error, "write the operator's ranges");
    }
    return TRUE;
}

static int on_record(void *arg, void *record, size_t size)
{
    const Programs *programs = arg;
    programs->func(programs->context, record);
    return 0;
}

static gboolean find_descriptors(Programs *programs, GError **error)
{
    const struct bpf_object *object = programs->object;
    programs->runners = bpf_object__find_map_fd_by_name(object, "runners");
    programs->deadline = bpf_object__find_map_fd_by_name(object, "deadline");
    programs->listeners = bpf_object__find_map_fd_by_name(object, "listeners");
    programs->steer = bpf_program__fd(bpf_object__find_program_by_name(object, "steer"));
    programs->ring =
        ring_buffer__new(bpf_object__find_map_fd_by_name(object, "records"), on_record, programs, NULL);
    return programs->ring || fail_errno(error, "map the ring buffer");
}

Programs *programs_load(const char *state_dir, const char *cgroup, const EgressPolicy *reach, GError **error)
{
    g_autofree char *folder = g_build_filename(state_dir, LAYOUT_FOLDER, NULL);
    g_autofree Programs *programs = g_new0(Programs, 1);
    Binary code = { programs_object_end - programs_object, programs_object };
    if (pins_mount(state_dir, error) && (programs->object = pins_load(code, folder, error)) &&
        find_descriptors(programs, error) &&
        write_egress_policy(bpf_object__find_map_fd_by_name(programs->object, "reach"), reach, error) &&
        attach_all(programs, cgroup, folder, error))
        return g_steal_pointer(&programs);
    ring_buffer__free(programs->ring);
    bpf_object__close(programs->object);
    g_prefix_error(error, "egress cannot be enforced without eBPF, which needs Linux 6.1 with BTF and "
                          "CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN: ");
    return NULL;
}

void programs_set_deadline(const Programs *programs, int64_t boot_ms)
{
    bpf_map_update_elem(programs->deadline, &(uint32_t){ 0 }, &(uint64_t){ boot_ms * 1000000 }, BPF_ANY);
}

gboolean programs_add_runner(const Programs *programs, uint64_t cgroup, const char *id, unsigned slot,
                             GError **error)
{
    struct runner runner = { .address = htonl(NET_SANDBOXES + slot) };
    g_strlcpy(runner.id, id, sizeof runner.id);
    return bpf_map_update_elem(programs->runners, &cgroup, &runner, BPF_NOEXIST) == 0 || errno == EEXIST ||
           fail_errno(error, "add the sandbox to the eBPF map");
}

void programs_remove_runner(const Programs *programs, uint64_t cgroup)
{
    bpf_map_delete_elem(programs->runners, &cgroup);
}

uint64_t programs_dropped(const Programs *programs, uint64_t cgroup)
{
    struct runner runner = { 0 };
    bpf_map_lookup_elem(programs->runners, &cgroup, &runner);
    return runner.dropped;
}

int programs_steer(const Programs *programs, int network_namespace, unsigned slot, int listener,
                   GError **error)
{
    int link = bpf_map_update_elem(programs->listeners, &slot, &(uint64_t){ listener }, BPF_ANY) == 0
                   ? bpf_link_create(programs->steer, network_namespace, BPF_SK_LOOKUP, NULL)
                   : -1;
    if (link < 0)
        error_set_errno(error, "steer the sandbox's connections to the bridge");
    return link < 0 ? -1 : link;
}

void programs_read_records(Programs *programs, RecordFunc func, void *context)
{
    programs->func = func;
    programs->context = context;
    ring_buffer__consume(programs->ring);
}

int programs_records_fd(const Programs *programs)
{
    return ring_buffer__epoll_fd(programs->ring);
}
