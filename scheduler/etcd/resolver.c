#include "scheduler/etcd/resolver.h"

#include <netdb.h>

#include "common/loop/sync.h"

struct Resolver {
    char *host;
    char *addresses; /* NULL until a lookup has succeeded. */
    GError *error;   /* Of the last lookup. */
    gboolean is_looking_up;
    Cond lookup_ended;
};

typedef struct {
    const char *host;
    GString *addresses;
} Lookup;

Resolver *resolver_new(const char *host)
{
    return g_memdup2(&(Resolver){ .host = g_strdup(host) }, sizeof(Resolver));
}

static gboolean look_up_blocking(void *arg, GError **error)
{
    const Lookup *lookup = arg;
    struct addrinfo *found = NULL;
    int status = getaddrinfo(lookup->host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
    if (status)
        return fail(error, ERR_UNAVAILABLE, "look up %s: %s", lookup->host, gai_strerror(status));
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        char text[NI_MAXHOST];
        if (getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0)
            g_string_append_printf(lookup->addresses, each->ai_family == AF_INET6 ? "%s[%s]" : "%s%s",
                                   lookup->addresses->len ? "," : "", text);
    }
    freeaddrinfo(found);
    return TRUE;
}

static void look_up(void *arg)
{
    Resolver *resolver = arg;
    g_autoptr(GString) addresses = g_string_new(NULL);
    GError *error = NULL;
    if (loop_offload(look_up_blocking, &(Lookup){ .host = resolver->host, .addresses = addresses }, &error)) {
        g_free(resolver->addresses);
        resolver->addresses = g_strdup(addresses->str);
    }
    g_clear_error(&resolver->error);
    resolver->error = error;
    resolver->is_looking_up = FALSE;
    cond_broadcast(&resolver->lookup_ended);
}

void resolver_refresh(Resolver *resolver)
{
    if (!resolver->is_looking_up)
        coro_spawn(look_up, resolver);
    resolver->is_looking_up = TRUE;
}

const char *resolver_addresses(Resolver *resolver, int64_t deadline, GError **error)
{
    if (resolver->addresses)
        return resolver->addresses;
    resolver_refresh(resolver);
    if (!cond_wait(&resolver->lookup_ended, deadline)) {
        if (coro_check(error))
            error_set(error, ERR_TIMEOUT, "the lookup of %s has not ended in time", resolver->host);
        return NULL;
    }
    if (!resolver->addresses)
        g_propagate_error(error, g_error_copy(resolver->error));
    return resolver->addresses;
}
