#include "scheduler/etcd/members.h"

Etcd *etcd_new(const Config__Etcd *config)
{
    return g_memdup2(&(Etcd){ .members = members_new(config), .config = config }, sizeof(Etcd));
}

gboolean etcd_is_reachable(const Etcd *etcd)
{
    return members_are_reachable(etcd->members);
}

uint64_t etcd_failures(const Etcd *etcd)
{
    return members_failures(etcd->members);
}

char *etcd_prefix_end(Arena *arena, const char *prefix)
{
    char *end = arena_strdup(arena, prefix);
    end[strlen(end) - 1]++;
    return end;
}

char *etcd_key_after(Arena *arena, const char *key)
{
    return arena_printf(arena, "%s\x01", key); /* No key has a NUL. */
}

int64_t etcd_lease_grant(Etcd *etcd, int64_t seconds, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd__GrantRequest request = ETCD__GRANT_REQUEST__INIT;
    request.seconds = seconds;
    const Etcd__LeaseTerms *terms = members_call(etcd->members, METHOD_GRANT, &request, NULL, arena, error);
    if (terms && !terms->id)
        error_set(error, ERR_UNAVAILABLE, "etcd has granted no lease");
    return terms ? terms->id : 0;
}

gboolean etcd_lease_renew(Etcd *etcd, int64_t lease, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd__RenewRequest request = ETCD__RENEW_REQUEST__INIT;
    request.id = lease;
    const Etcd__LeaseTerms *terms = members_call(etcd->members, METHOD_RENEW, &request, NULL, arena, error);
    return terms && (terms->seconds > 0 || fail(error, ERR_NOT_FOUND, "the lease has expired"));
}

gboolean etcd_compact(Etcd *etcd, int64_t revision, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd__CompactRequest request = ETCD__COMPACT_REQUEST__INIT;
    request.revision = revision;
    return members_call(etcd->members, METHOD_COMPACT, &request, NULL, arena, error) != NULL;
}

gboolean etcd_delete_prefix(Etcd *etcd, const char *prefix, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd__Delete request = ETCD__DELETE__INIT;
    request.key = (char *)prefix;
    request.range_end = etcd_prefix_end(arena, prefix);
    return members_call(etcd->members, METHOD_DELETE, &request, NULL, arena, error) != NULL;
}
