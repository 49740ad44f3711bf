/* The master keys that this scheduler holds. Each scheduler tells the others which is the newest in its file.
 */
#pragma once
#include "common/crypto/keyring.h"
#include "scheduler/state/region.h"

typedef struct Masters Masters;

/* It lives as long as the process. */
Masters *masters_new(Etcd *etcd, const Key *master);
/* Yields until the others can see `ring`, however long etcd is away. From then on it follows
 * `master_key_file`. A key that leaves the file is still held until the process ends. */
void masters_follow(Masters *masters, const Config__Scheduler *config, const Keyring *ring);

const Key *masters_newest(const Masters *masters);
/* ERR_PRECONDITION if this scheduler lacks it. */
const Key *masters_find(Masters *masters, const char *id, GError **error);
/* Yields. The newest key, if that is the newest of every scheduler that runs. */
const Key *masters_agree(Masters *masters, GError **error);
