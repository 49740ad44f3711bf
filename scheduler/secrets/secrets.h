/* A tenant's secrets, encrypted in etcd. Everything here yields, and no error has a secret in it. */
#pragma once
#include "scheduler/state/context.h"

Api__Secret *secret_set(SchedulerContext *context, const char *tenant, const Api__SetSecretRequest *request,
                        Arena *arena, GError **error);
gboolean secret_delete(SchedulerContext *context, const char *tenant, const char *name, const char *owner,
                       GError **error);

typedef struct {
    const char *key;
    int64_t revision;
    Stored__Secret *record;
    Stored__SecretContent *content;
} OpenSecret;

/* Reads and decrypts a secret. `owner` is empty for a secret of the tenant's own. */
gboolean secret_open(SchedulerContext *context, const char *tenant, const char *name, const char *owner,
                     OpenSecret *secret, Arena *arena, GError **error);
/* Writes an open secret back, and updates its revision. ERR_ABORTED if another write came first. */
gboolean secret_update(SchedulerContext *context, OpenSecret *secret, GError **error);
/* Encrypts an encoded SecretContent into the record that is to be stored under `key`. */
gboolean secret_seal(const SchedulerContext *context, const char *key, Stored__Secret *record, Binary content,
                     Arena *arena, GError **error);
