/* The defaults and the bounds of a scheduler's settings. */
#include "common/base/text.h"
#include "proto/limits.h"
#include "scheduler/server/calls/call_limits.h"
#include "scheduler/server/startup/scheduler.h"

#define HOUR_MS (3600 * 1000ULL)

static gboolean complete_authority(Config__Scheduler *config, GError **error)
{
    Config__Authority *authority = config->authority;
    if (!*authority->key_file)
        return fail(error, ERR_INVALID, "authority.key_file is missing");
    if (!authority->n_endpoints) {
        authority->endpoints = &config->listen;
        authority->n_endpoints = 1;
    }
    if (!authority->n_uplinks) {
        authority->uplinks = &config->uplink_listen;
        authority->n_uplinks = 1;
    }
    if (!authority->certificate_lifetime_ms)
        authority->certificate_lifetime_ms = 90 * 24 * HOUR_MS;
    return (authority->certificate_lifetime_ms >= 5000 &&
            authority->certificate_lifetime_ms <= 3650 * 24 * HOUR_MS) ||
           fail(error, ERR_INVALID, "authority.certificate_lifetime must be from 5s to 3650d");
}

gboolean scheduler_complete_config(Config__Scheduler *config, GError **error)
{
    config->name = *config->name ? config->name : (char *)g_get_host_name();
    config->region = *config->region ? config->region : "local";
    config->node_lease_ms = config->node_lease_ms ? config->node_lease_ms : 10000;
    config->seal_size_bytes = config->seal_size_bytes ? config->seal_size_bytes : MIB;
    config->seal_age_ms = config->seal_age_ms ? config->seal_age_ms : 60000;
    config->run_token_ttl_ms = config->run_token_ttl_ms ? config->run_token_ttl_ms : HOUR_MS / 4;
    config->audit_retention_ms = config->audit_retention_ms ? config->audit_retention_ms : 90 * 24 * HOUR_MS;
    config->gc_interval_ms = config->gc_interval_ms ? config->gc_interval_ms : HOUR_MS / 12;
    config->code_retention_ms = config->code_retention_ms ? config->code_retention_ms : 7 * 24 * HOUR_MS;
    config->max_open_calls = config->max_open_calls ? config->max_open_calls : RPC_LIMIT_CALLS;
    if (config->max_open_calls < SHARES || config->max_open_calls > RPC_LIMIT_CALLS)
        return fail(error, ERR_INVALID, "max_open_calls must be from %d to %d", SHARES, RPC_LIMIT_CALLS);
    config->keep_lifecycle_events = config->keep_lifecycle_events ? config->keep_lifecycle_events : 10000;
    if (config->keep_lifecycle_events > 100000)
        return fail(error, ERR_INVALID, "keep_lifecycle_events must be at most 100000");
    if (config->code_retention_ms < 1000 || config->code_retention_ms > NEVER_MS)
        return fail(error, ERR_INVALID, "code_retention must be from 1s to 36500d, or never");
    if (config->gc_interval_ms < 100)
        return fail(error, ERR_INVALID, "gc_interval must be at least 100ms");
    if (config->run_token_ttl_ms < 2000 || config->run_token_ttl_ms > 24 * HOUR_MS)
        return fail(error, ERR_INVALID, "run_token_ttl must be from 2s to 24h");
    if (config->audit_retention_ms > 36500 * 24 * HOUR_MS)
        return fail(error, ERR_INVALID, "audit_retention must be at most 36500d");
    if (!node_lease_is_valid(config->node_lease_ms))
        return fail(error, ERR_INVALID, "node_lease must be " NODE_LEASE_RULE);
    if (config->seal_size_bytes > 16 * MIB)
        return fail(error, ERR_INVALID, "seal_size must be at most 16MiB");
    return (name_check("region", config->region, error) || fail_in(error, "region: ")) &&
           (!config->authority || complete_authority(config, error));
}
