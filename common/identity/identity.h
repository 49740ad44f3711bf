/* A cluster's identity as the store holds it: an empty object named cluster/identity/ID/GENERATION-REVISION.
 * The name says everything, so two clusters that start at once each see the other's, without a conditional
 * write. */
#pragma once
#include "common/store/store.h"
#include "torpor/stored/v1/records.pb-c.h"

/* A tenant may be named "cluster", but no tenant has a folder named "identity". */
#define IDENTITY_FOLDER "cluster/identity/"

/* Whether `a` is from a later moment of a cluster's life than `b`. */
gboolean identity_is_later(const Stored__Identity *a, const Stored__Identity *b);

typedef struct {
    const Stored__Identity *own; /* The latest identity with the requested id, or NULL. */
    const char *other_id;        /* The id of another cluster that has used the store, or NULL. */
} StoreIdentities;

/* This and the functions below it yield. */
gboolean identity_read_store(Store *store, const char *id, StoreIdentities *found, Arena *arena,
                             GError **error);
gboolean identity_write_store(Store *store, const Stored__Identity *identity, GError **error);
/* Deletes the objects that have the same id as `identity` and are older. */
gboolean identity_tidy_store(Store *store, const Stored__Identity *identity, GError **error);

/* Sets ERR_PRECONDITION, with advice, for a store that lacks the cluster's id. `holder` names who has that
 * id. */
gboolean identity_fail_for_store(const char *holder, const char *id, const StoreIdentities *found,
                                 GError **error);
