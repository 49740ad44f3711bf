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

/* `owner` is empty for the tenant's own. */
gboolean secret_open(SchedulerContext *context, const char *tenant, const char *name, const char *owner,
                     OpenSecret *secret, Arena *arena, GError **error);
/* Writes it back, and moves its revision on. ERR_ABORTED if another write came first. */
gboolean secret_update(SchedulerContext *context, OpenSecret *secret, GError **error);
/* Gives a record, which is to be under that key, an encoded SecretContent. */
gboolean secret_seal(const SchedulerContext *context, const char *key, Stored__Secret *record, Binary content,
                     Arena *arena, GError **error);
