/* Each tenant's data key, kept in etcd under the master key. */
#pragma once
#include "common/crypto/jwt.h"
#include "scheduler/state/encryption/master_keys.h"

typedef struct Vaults Vaults;

Vaults *vaults_new(Etcd *etcd, Store *store, const Key *master);
/* Yields, the first time. Makes the key if the tenant has none. The result lives as long as the process. */
const Vault *vaults_get(Vaults *vaults, const char *tenant, GError **error);
/* Yields. The region's key for tokens, which is made and kept in the same way. */
const JwtKey *vaults_load_signing_key(Vaults *vaults, GError **error);

MasterKeys *vaults_master_keys(const Vaults *vaults);
/* Yields. Fails if a key in etcd is under a master key that this scheduler lacks. */
gboolean vaults_check(Vaults *vaults, GError **error);
/* Yields. Puts every key under the newest master key, a transaction each, and returns the id of that. After a
 * failure or a crash, calling it again does the rest. */
const char *vaults_rotate(Vaults *vaults, uint32_t *rewrapped, GError **error);
