/* What the files of this module share. */
#pragma once
#include "bridge/wire/channel.h"
#include "common/outbox/outbox.h"
#include "ebpf/loader/programs.h"
#include "nodeagent/network/network.h"

/* A bridge that takes longer over a request is replaced. */
#define BRIDGE_TIMEOUT_MS 10000
#define UPLINK_TIMEOUT_MS 5000

struct Network {
    const Config__Node *config;
    const char *config_path;
    const Host *host;
    Programs *programs;
    char *config_digest; /* A digest of all that a bridge reads at its start. */
    RpcChannel *uplink;
    Outbox *outbox;
    GHashTable *by_id, *by_cgroup; /* Attachments. */
    Channel *bridge;               /* Or NULL. */
    int bridge_process;
    int64_t deadline_ms;
    int64_t tend_at; /* No attachment needs anything before then. */
    gboolean is_refreshing;
    Cond needs_tending, refreshed;
};

/* What has been reported of a sandbox's counters. */
typedef struct {
    uint64_t cpu_us, dropped;
} Reported;

/* Counted. */
typedef struct {
    Network *network;
    Sandbox *sandbox;
    Arena *arena, *grant_arena;
    Wire__Guest guest; /* Its grant is NULL until one has come. */
    const char *folder;
    unsigned slot;
    int64_t renew_at;
    gboolean is_hosted, is_granted; /* The bridge has its sockets, and its newest grant. */
    gboolean has_ended, has_failed;
    Lock lock;
    Reported reported;
    gboolean is_frozen, is_at_rest; /* It is at rest once it has been sampled after its freeze. */
} Attachment;

/* attachment.c: for the Network, renews tokens, and tells a new bridge of every sandbox. */
void attachments_tend(void *arg);

/* bridge_supervisor.c */
gboolean bridge_supervisor_start(Network *network, GError **error);
/* Yields. NULL if there is no bridge, or it has refused. */
const Wire__Packet *bridge_ask(Network *network, Wire__Packet *request, const Descriptors *fds, Arena *arena,
                               GError **error);
void bridge_set_deadline(Network *network, int64_t boot_ms);
gboolean bridge_dismiss(const char *state_dir, GError **error);

/* accounting.c */
void accounting_start(Network *network);
/* Yields. */
gboolean accounting_store(void *network, const Stored__AuditBatch *batch, GError **error);
/* Tells each sandbox's stream that an unknown number of events may be lost. */
void accounting_note_gap(Network *network, const char *reason);
void accounting_resume(Attachment *attachment);
/* Reads what the kernel has of one sandbox. */
void accounting_flush_counters(Attachment *attachment);

/* netns_setup.c. Yields. Gives a sandbox its address and route, and makes the bridge's sockets in it. */
gboolean netns_setup(const Network *network, const Sandbox *sandbox, unsigned slot, Descriptors *fds,
                     GError **error);

/* trust.c. Makes the bridge's authority if need be, and the files that sandboxes trust. Returns their digest.
 */
char *trust_prepare(const Config__Node *config, const Host *host, GError **error);
