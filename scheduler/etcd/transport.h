/* gRPC calls to one member of etcd, through libcurl. Each call sends one request. An error has the code of
 * etcd's status, or ERR_UNAVAILABLE if the connection failed, or ERR_TIMEOUT. No request is sent twice.
 *
 * The simulator replaces these functions at link time. */
#pragma once
#include "etcd/v3/etcd.pb-c.h"
#include "scheduler/etcd/etcd.h"

typedef struct EtcdTransport EtcdTransport;
typedef struct EtcdWatch EtcdWatch;

/* `endpoint` is a URL, or HOST:PORT for plain text. The transport lives as long as the process, and so must
 * `tls`. Its files are read for each new connection, so a renewed certificate needs no restart. */
EtcdTransport *etcd_transport_new(const char *endpoint, const Config__Tls *tls);

/* Yields. Calls a method that has one response. */
void *etcd_transport_call(EtcdTransport *transport, const ProtobufCServiceDescriptor *service,
                          const char *method, const void *request, int64_t timeout_ms, Arena *arena,
                          GError **error);

/* Yields. Starts a watch, which fails with ERR_TIMEOUT once it has lasted for `timeout_ms`. */
EtcdWatch *etcd_transport_watch(EtcdTransport *transport, const Etcd__WatchRequest *request,
                                int64_t timeout_ms, GError **error);
/* Makes every open watch fail with ERR_UNAVAILABLE and this message. */
void etcd_transport_abort_watches(EtcdTransport *transport, const char *why);

/* Yields until the next response. Returns NULL with no error if etcd has ended the stream. */
const Etcd__WatchResponse *etcd_watch_next(EtcdWatch *watch, Arena *arena, GError **error);
void etcd_watch_free(EtcdWatch *watch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EtcdWatch, etcd_watch_free)
