/* Each tenant's data key, kept in etcd under the master key. */
#pragma once
#include "common/crypto/jwt.h"
#include "scheduler/state/region.h"

typedef struct Vaults Vaults;

Vaults *vaults_new(Etcd *etcd, Store *store, const Key *master);
/* Yields, the first time. Makes the key if the tenant has none. The result lives as long as the process. */
const Vault *vaults_get(Vaults *vaults, const char *tenant, GError **error);
/* Yields. The region's key for tokens, which is made and kept in the same way. */
const JwtKey *vaults_load_signing_key(Vaults *vaults, GError **error);
