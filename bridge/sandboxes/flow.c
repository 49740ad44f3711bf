#include "bridge/sandboxes/flow.h"

#include "bridge/sandboxes/allowed_addresses.h"
#include "bridge/sandboxes/audit_recorder.h"
#include "ebpf/loader/layout.h"

#define LIMIT_SANDBOX_FLOWS 1024
#define LIMIT_FLOWS 8000
#define DESCRIPTORS_PER_FLOW 3
#define OWN_DESCRIPTORS 64

/* Naming an allowed host is not enough: the address must also have been resolved from an allowed name, or lie
 * in an allowed range. */
const char *flow_rule_refusal(const Flow *flow)
{
    const BridgeSandbox *sandbox = flow->sandbox;
    const GArray *rules = flow->needs_own_rule ? sandbox->own_rules : sandbox->rules;
    if (flow->address == NET_BRIDGE || rules_allow_address(rules, flow->address, flow->port))
        return NULL;
    if (!allowed_addresses_find_name(sandbox->allowed, sandbox->rules, flow->address, flow->port) &&
        !rules_allow_address(sandbox->rules, flow->address, flow->port))
        return "no rule allows the address";
    return !*flow->name.text || rules_allow_name(rules, flow->name.text, flow->port)
               ? NULL
               : "no rule allows the name";
}

void flow_end_wait(Flow *flow)
{
    int64_t ended_at = MIN(flow->waits_until, g_get_monotonic_time());
    flow->sandbox->active_at = MAX(flow->sandbox->active_at, ended_at);
    flow->waits_until = 0;
}

static void run_flow(void *arg)
{
    g_autofree Flow *flow = arg;
    BridgeSandbox *sandbox = flow->sandbox;
    flow->func(flow, flow->arg);
    flow_end_wait(flow);
    g_queue_unlink(&sandbox->flows, &flow->link);
    sandbox->bridge->flows--;
    cond_broadcast(&sandbox->flow_ended);
}

/* A sandbox may have at most half of the flows that are still free, so near the node's limit the rest goes
 * to the sandboxes that have few. */
static int64_t flows_per_sandbox(const Bridge *bridge)
{
    int64_t descriptors = (int64_t)bridge->descriptor_limit - OWN_DESCRIPTORS -
                          (int64_t)g_hash_table_size(bridge->sandboxes) * SANDBOX_FD_COUNT;
    int64_t left = MIN(LIMIT_FLOWS, descriptors / DESCRIPTORS_PER_FLOW) - (int64_t)bridge->flows;
    return MIN(LIMIT_SANDBOX_FLOWS, left / 2);
}

gboolean flow_start(BridgeSandbox *sandbox, Address address, uint16_t port, FlowFunc func, void *arg)
{
    Bridge *bridge = sandbox->bridge;
    if (sandbox->flows.length >= flows_per_sandbox(bridge) || boot_time_ms() >= bridge->deadline_ms ||
        outbox_percent_full(bridge->outbox) >= BACKLOG_REFUSES_FLOWS) {
        audit_recorder_count_dropped(sandbox->recorder);
        return FALSE;
    }
    Flow *flow = g_new(Flow, 1);
    *flow = (Flow){ .sandbox = sandbox,
                    .address = address,
                    .port = port,
                    .waits_until = FOREVER,
                    .func = func,
                    .arg = arg,
                    .link.data = flow };
    flow->coro = coro_spawn(run_flow, flow);
    g_queue_push_tail_link(&sandbox->flows, &flow->link);
    bridge->flows++;
    return TRUE;
}

const char *flow_refusal(const Flow *flow)
{
    const char *refusal = egress_policy_check_address(&flow->sandbox->bridge->reach, flow->address);
    return refusal ? refusal : flow_rule_refusal(flow);
}

HostName flow_target(const Flow *flow)
{
    const BridgeSandbox *sandbox = flow->sandbox;
    const char *name = *flow->name.text ? flow->name.text
                                        : allowed_addresses_find_name(sandbox->allowed, sandbox->rules,
                                                                      flow->address, flow->port);
    HostName target;
    g_strlcpy(target.text, name ? name : address_text(flow->address).text, sizeof target.text);
    return target;
}
