/* The keys of a cluster, under its folder. */
#pragma once
#include "common/crypto/crypto.h"
#include "torpor/config/v1/config.pb-c.h"

#define KEYS_DIR "keys"
/* etcd has an authority of its own, so that a node's certificate gives no access to etcd. */
#define CLUSTER_CA KEYS_DIR "/ca"
#define ETCD_CA KEYS_DIR "/etcd-ca"
#define MASTER_KEY KEYS_DIR "/master.key"
#define ADMIN_TOKEN KEYS_DIR "/admin.token"
/* A copy of the authority's certificate, beside the client's config. */
#define CLIENT_CA "ca.crt"

/* Generates the keys, unless the folder already has a master key. If `master_key_file` is not NULL, the
 * master key is copied from it. */
gboolean keys_make(const char *folder, const char *master_key_file, GError **error);
/* Writes NAME.crt and NAME.key into a folder. `alt_names` are the certificate's names besides NAME, as for
 * pki_issue(). */
Config__Tls *keys_issue(const char *authority, const char *folder, const char *name, const char *alt_names,
                        Arena *arena, GError **error);
/* Writes the client's config, with the admin token, unless it exists. */
gboolean keys_write_client(const char *folder, char **endpoints, size_t count, GError **error);
