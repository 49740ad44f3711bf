#include "scheduler/core/rights.h"

#include "common/base/text.h"
#include "proto/limits.h"
#include "scheduler/core/spec.h"

#define ROLE(name) API__ROLE__ROLE_##name
#define LIMIT_NAMES 64
#define LIMIT_NOTE_BYTES 256
#define LIMIT_QUOTA_CPU 1e9

unsigned rights_of(const Api__Token *token)
{
    switch (token->role) {
    case ROLE(ADMIN):
        return AS_ADMIN | (g_str_equal(token->tenant, FIRST_TENANT) ? AS_CLUSTER_ADMIN : 0);
    case ROLE(OPERATOR):
        return AS_OPERATOR;
    case ROLE(APP):
        return AS_APP;
    case ROLE(AUDITOR):
        return AS_AUDITOR;
    default:
        return 0;
    }
}

gboolean rights_are_bound(const Api__Token *token)
{
    return *token->owner || token->n_templates;
}

gboolean rights_have_template(const Api__Token *token, const char *template_name)
{
    return !token->n_templates || texts_have(token->templates, token->n_templates, template_name);
}

gboolean rights_see(const Api__Token *token, const Stored__Runner *runner)
{
    if (!rights_have_template(token, runner->spec->name))
        return FALSE;
    if (runner->spec->ephemeral && !*runner->owner)
        return g_str_equal(token->id, runner->creator);
    return g_str_equal(token->owner, runner->owner) || (!*token->owner && !runner->spec->ephemeral);
}

gboolean rights_resolve_owner(const Api__Token *token, char **owner, GError **error)
{
    *owner = **owner ? *owner : token->owner;
    return !*token->owner || g_str_equal(*owner, token->owner) ||
           fail(error, ERR_DENIED, "the token is bound to another owner");
}

/* `key` is for the message, and `what` is as for name_check(). */
static gboolean check_names(const char *key, const char *what, char *const *names, size_t count, size_t limit,
                            GError **error)
{
    if (count > limit)
        return fail(error, ERR_INVALID, "%s: there can be at most %zu", key, limit);
    for (size_t i = 0; i < count; i++)
        if (!name_check(what, names[i], error))
            return fail_in(error, "%s: ", key);
    return TRUE;
}

gboolean rights_check_token(const Api__Token *token, uint64_t ttl_ms, GError **error)
{
    unsigned rights = rights_of(token);
    if (!rights)
        return fail(error, ERR_INVALID, "a token needs a role: admin, operator, app or auditor");
    if (*token->owner && !(rights & (AS_APP | AS_AUDITOR)))
        return fail(error, ERR_INVALID, "only an app's or an auditor's token can be bound to an owner");
    if (token->n_templates && !(rights & AS_APP))
        return fail(error, ERR_INVALID, "only an app's token can be bound to templates");
    if (strlen(token->note) > LIMIT_NOTE_BYTES)
        return fail(error, ERR_INVALID, "the note is longer than the limit of %d bytes", LIMIT_NOTE_BYTES);
    if (ttl_ms > NEVER_MS)
        return fail(error, ERR_INVALID, "a token lasts at most 36500d, which is never to expire");
    return name_check("tenant", token->tenant, error) && spec_check_owner(token->owner, error) &&
           check_names("templates", "template", token->templates, token->n_templates, LIMIT_NAMES, error);
}

gboolean rights_check_tenant(const Api__Tenant *tenant, GError **error)
{
    const Api__LoadLimit *awake = tenant->quota ? tenant->quota->awake : NULL;
    if (awake && !(awake->cpu == 0 || (awake->cpu >= 0.01 && awake->cpu <= LIMIT_QUOTA_CPU)))
        return fail(error, ERR_INVALID, "quota.awake.cpu must be from 0.01 to %g, not %g", LIMIT_QUOTA_CPU,
                    awake->cpu);
    return name_check("tenant", tenant->name, error) &&
           check_names("pools", "pool", tenant->pools, tenant->n_pools, LIMIT_NAMES, error) &&
           check_names("regions", "region", tenant->regions, tenant->n_regions, LIMIT_REGIONS, error);
}
