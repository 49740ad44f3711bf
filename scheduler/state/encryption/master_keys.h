/* The master keys that this scheduler holds. Each scheduler tells the others which is the newest in its file.
 */
#pragma once
#include "common/crypto/keyring.h"
#include "scheduler/state/context.h"

typedef struct MasterKeys MasterKeys;

/* It lives as long as the process. */
MasterKeys *master_keys_new(Etcd *etcd, const Key *master);
/* Yields until the others can see `ring`, however long etcd is unreachable. From then on it follows
 * `master_key_file`. A key that leaves the file is still held until the process ends. */
void master_keys_follow(MasterKeys *master_keys, const Config__Scheduler *config, const Keyring *ring);

const Key *master_keys_newest(const MasterKeys *master_keys);
/* Finds a master key by id. ERR_PRECONDITION if this scheduler lacks it. */
const Key *master_keys_find(MasterKeys *master_keys, const char *id, GError **error);
/* Yields. The newest key, if that is the newest of every scheduler that runs. */
const Key *master_keys_agree(MasterKeys *master_keys, GError **error);
