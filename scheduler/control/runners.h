/* What callers ask of a runner. Each call records the intent, and yields until the reconciler has carried it
 * out. If the caller goes away, the work goes on. */
#pragma once
#include "scheduler/state/entry.h"

/* `creator` is the id of a token. */
View *runner_create(Entry *entry, const Api__CreateRunnerInstanceRequest *request, char *creator,
                    GError **error);
/* Returns when it is running on a node that is ready. `node` may be empty. */
View *runner_wake(Entry *entry, const char *node, GError **error);
/* The same, but a frozen one is thawed too. */
View *runner_thaw(Entry *entry, const char *node, GError **error);
View *runner_hibernate(Entry *entry, GError **error);
/* `id` may be empty. */
gboolean runner_delete(Entry *entry, const char *id, GError **error);
/* For the sweeper: deletes those that have reached their `ttl`. */
gboolean runners_expire(Region *region, GError **error);

/* ---- The parts of creating, which a fork shares */

typedef struct {
    char *idempotency_key, *node;
    ChangeFunc draft; /* Gives the runner its template and owner. */
    void *arg;
    char *creator; /* Needed only for an ephemeral one. */
} Birth;

/* A ChangeFunc, whose argument is an Api__CreateRunnerInstanceRequest. */
gboolean runner_draft_from_template(Change *change, void *arg, GError **error);
View *runner_bear(Entry *entry, const Birth *birth, GError **error);
/* The runner that an earlier copy of the request has made. NULL with no error if the name is free. */
View *runner_find_created(Entry *entry, const char *idempotency_key, GError **error);
