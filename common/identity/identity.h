/* A cluster's identity as the store holds it: an empty object named cluster/identity/ID/GENERATION-REVISION.
 * The name says everything, so two clusters that start at once each see the other's, without a conditional
 * write. */
#pragma once
#include "common/store/store.h"
#include "torpor/stored/v1/records.pb-c.h"

/* A tenant that is named "cluster" has no such folder of its own. */
#define IDENTITY_FOLDER "cluster/identity/"

/* Whether `a` is from a later moment of a cluster's life than `b`. */
gboolean identity_is_later(const Stored__Identity *a, const Stored__Identity *b);

typedef struct {
    const Stored__Identity *own; /* The latest that has the id which was asked for, or NULL. */
    const char *other_id;        /* Of some other cluster, or NULL. */
} StoreIdentities;

/* The rest yield. */
gboolean identity_read_store(Store *store, const char *id, StoreIdentities *found, Arena *arena,
                             GError **error);
gboolean identity_write_store(Store *store, const Stored__Identity *identity, GError **error);
/* Deletes the objects with that id which are from before `identity`. */
gboolean identity_tidy_store(Store *store, const Stored__Identity *identity, GError **error);

/* For a store that lacks a cluster's id: sets ERR_PRECONDITION, and says what to do. `holder` is what has the
 * id. */
gboolean identity_fail_for_store(const char *holder, const char *id, const StoreIdentities *found,
                                 GError **error);
