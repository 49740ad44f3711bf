/* The agent's side of egress: the eBPF programs, the bridge process, each sandbox's link to both, and the
 * audit events and usage that come from them. */
#pragma once
#include "common/rpc/rpc.h"
#include "nodeagent/sandbox/sandbox.h"
#include "torpor/cluster/v1/cluster.pb-c.h"
#include "torpor/config/v1/config.pb-c.h"

typedef struct Network Network;

/* Loads the programs. It lives as long as the process. */
Network *network_open(const Config__Node *config, const char *config_path, const Host *host, GError **error);
/* Yields. Takes over the bridge or starts one, and keeps one running. The sandboxes that exist must have been
 * attached. */
gboolean network_serve(Network *network, RpcChannel *uplink, GError **error);
/* Yields. Ends the bridge and the programs that a stopped agent has left. */
gboolean network_release(const char *state_dir, GError **error);

gboolean network_has_bridge(const Network *network);
/* Yields. Appends the bridge's metrics, or returns FALSE. */
gboolean network_scrape(Network *network, GString *out);

/* Lets traffic leave until that time on the boot clock, once the `outdated` have their new rules. It yields
 * for a moment at most. */
void network_extend(Network *network, int64_t boot_ms, Cluster__Instance *const *outdated, size_t count);

/* Audits a running sandbox from now on, and connects it soon. No other sandbox on the host may have `slot`.
 */
gboolean network_attach(Network *network, Sandbox *sandbox, const Stored__Assignment *assignment,
                        const char *folder, unsigned slot, GError **error);
/* Yields until a grant is in force, or will be before the sandbox can reach anything. With NULL, a scheduler
 * is asked for it. It is no error if the instance has ended. */
gboolean network_grant(Network *network, const char *id, const Cluster__Grant *grant, GError **error);
uint64_t network_egress_version(const Network *network, const char *id);
/* The counters of a frozen sandbox are not read again and again. */
void network_note_frozen(Network *network, const char *id, gboolean is_frozen);
/* Yields. How long the sandbox has had no traffic. Zero while it waits for a server. */
int64_t network_quiet_ms(Network *network, const char *id);
/* Yields. For a sandbox whose processes have ended, and which is about to be removed. */
void network_detach(Network *network, const Sandbox *sandbox, const char *id);

/* Yields for a bounded time. Stores the audit events and usage so far, and returns whether that has
 * succeeded. */
gboolean network_flush(Network *network);
/* Yields for a bounded time. Stores only the events that the agent has collected already, which include all
 * events of the sandboxes that have been detached. */
void network_flush_ended(Network *network);
/* Does what network_flush() does, as the agent's last act. */
void network_stop(Network *network);
