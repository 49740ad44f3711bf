/* Replaces scheduler/etcd/transport.c at link time, so that calls to etcd cross the simulated network. */
#include "scheduler/etcd/transport.h"
#include "scheduler/simulator/wire.h"

struct EtcdTransport {
    char *endpoint;
    GHashTable *channels; /* By service. */
};

struct EtcdWatch {
    RpcCall *call;
};

EtcdTransport *etcd_transport_new(const char *endpoint, const Config__Tls *tls)
{
    EtcdTransport transport = { .endpoint = g_strdup(endpoint), .channels = g_hash_table_new(NULL, NULL) };
    return g_memdup2(&transport, sizeof transport);
}

static RpcChannel *channel_for(EtcdTransport *transport, const RpcService *service)
{
    RpcChannel *channel = g_hash_table_lookup(transport->channels, service);
    if (!channel) {
        channel = rpc_channel_new(&(RpcChannelOptions){
            .service = service, .endpoints = &transport->endpoint, .endpoint_count = 1 });
        g_hash_table_insert(transport->channels, (void *)service, channel);
    }
    return channel;
}

void *etcd_transport_call(EtcdTransport *transport, const RpcService *service, const char *method,
                          const void *request, int64_t timeout_ms, Arena *arena, GError **error)
{
    return rpc_call(channel_for(transport, service), method, request, timeout_ms, arena, error);
}

EtcdWatch *etcd_transport_watch(EtcdTransport *transport, const Etcd__WatchRequest *request,
                                int64_t timeout_ms, GError **error)
{
    RpcCall *call = rpc_open(channel_for(transport, &etcd__watch__descriptor), "Watch", request, timeout_ms);
    return g_memdup2(&(EtcdWatch){ .call = call }, sizeof(EtcdWatch));
}

void etcd_transport_abort_watches(EtcdTransport *transport, const char *why)
{
    rpc_channel_abort(channel_for(transport, &etcd__watch__descriptor), why);
}

const Etcd__WatchResponse *etcd_watch_next(EtcdWatch *watch, Arena *arena, GError **error)
{
    return rpc_receive(watch->call, arena, error);
}

void etcd_watch_free(EtcdWatch *watch)
{
    rpc_call_free(watch->call);
    g_free(watch);
}
