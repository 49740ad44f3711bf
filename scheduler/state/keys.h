/* Where things are in etcd. Names have no slash, so no key can pass for another. */
#pragma once
#include <inttypes.h>

#include "common/base/arena.h"
#include "torpor/stored/v1/records.pb-c.h"

/* Each followed by TENANT/NAME. A runner's record and its mailbox share a prefix, so that one watch has both.
 */
#define KEYS_RUNNER_STATE "torpor/runners/"
#define KEYS_RUNNERS KEYS_RUNNER_STATE "record/"
#define KEYS_MAILBOXES KEYS_RUNNER_STATE "mailbox/"
#define KEYS_ACTIVE "torpor/active/"
#define KEYS_TEMPLATES "torpor/templates/"
#define KEYS_RETIRED "torpor/retired/"
#define KEYS_IMAGES "torpor/images/"
#define KEYS_IMPORTS "torpor/imports/" /* The name is the id of a folder in the store. */
#define KEYS_ROLLOUTS "torpor/rollouts/"
#define KEYS_ROLLING "torpor/rolling/"
#define KEYS_ROLLOUT_FAILURES "torpor/rollout-failures/" /* And /ROLLOUT/RUNNER. */
#define KEYS_CODE "torpor/code/"                         /* And /VERSION. */
#define KEYS_SECRETS "torpor/secrets/" /* And /, then the digest of the owner if there is one. */
#define KEYS_BUDGETS "torpor/budgets/"
#define KEYS_AUDIT_TAIL "torpor/audit/tail/"
#define KEYS_AUDIT_RECEIPTS "torpor/audit/receipts/"
#define KEYS_QUOTAS "torpor/quotas/" /* The name is that of a counter; see quota.c. */
#define KEYS_FAILED "torpor/failed/"
#define KEYS_LOCKED_FOR_MOVE "torpor/moves/sealed/"
#define KEYS_DEPARTURES "torpor/moves/out/"
#define KEYS_FORWARDINGS "torpor/moves/gone/"
#define KEYS_ACCESS "torpor/access/"
#define KEYS_TOKENS KEYS_ACCESS "tokens/" /* The name is the token's id. */

/* Each followed by TENANT/NAME/ID/, then a number or a digest. A batch or segment is under its last position.
 */
#define KEYS_INPUTS "torpor/inputs/"
#define KEYS_RECEIPTS "torpor/receipts/"
#define KEYS_BATCHES "torpor/batches/"
#define KEYS_TIMERS "torpor/timers/"

/* Each followed by TENANT/FAMILY/ID/, and the first two then by a number. */
#define KEYS_SEGMENTS "torpor/segments/"
#define KEYS_SNAPSHOTS "torpor/snapshots/"
#define KEYS_MEMBERS "torpor/members/"
#define KEYS_GC_PENDING "torpor/litter/"
#define KEYS_GC_URGENT                                                                                       \
    "torpor/trash/" /* Marks the family of a deleted runner, which is collected sooner.                      \
                     */

/* Each followed by NAME. */
#define KEYS_FLEET "torpor/nodes/"
#define KEYS_NODES KEYS_FLEET "record/"
#define KEYS_ALIVE KEYS_FLEET "alive/"
#define KEYS_ENROLMENTS "torpor/enrolments/"
#define KEYS_JOIN_TOKENS "torpor/join-tokens/"

/* Each followed by TENANT. */
#define KEYS_DATA_KEYS "torpor/keys/"
#define KEYS_TENANTS KEYS_ACCESS "tenants/"
#define KEYS_AUDIT_HEADS "torpor/audit/head/"
#define KEYS_AUDIT_FULL "torpor/audit/full/"

#define KEYS_DUE "torpor/due/"             /* TIME/TENANT/NAME. */
#define KEYS_EXPIRY "torpor/expiry/"       /* TIME/TENANT/NAME. */
#define KEYS_LEFT "torpor/left/"           /* NODE/TENANT/ID. */
#define KEYS_REMOVALS "torpor/removals/"   /* NODE/ID. */
#define KEYS_ARRIVALS "torpor/moves/in/"   /* The id of the move. */
#define KEYS_VERSIONS "torpor/stamps/"     /* STREAM/, then the key of the record. */
#define KEYS_STREAMS "torpor/lanes/"       /* STREAM. */
#define KEYS_CURSORS "torpor/cursors/"     /* REGION/STREAM. */
#define KEYS_LIFECYCLE "torpor/lifecycle/" /* TIME-, then a runner's id or a node's name. */
#define KEYS_KEYRINGS "torpor/keyrings/"   /* The digest of a scheduler's name and address. */
#define KEY_LIFECYCLE_TRIM KEYS_LIFECYCLE "trim"
#define KEY_IDENTITY "torpor/identity"
#define KEY_SIGNING "torpor/signing-key"
#define KEY_SWEEPER "torpor/sweeper"

static inline char *key_named(Arena *arena, const char *prefix, const char *tenant, const char *name)
{
    return arena_printf(arena, "%s%s/%s", prefix, tenant, name);
}

static inline char *key_folder(Arena *arena, const char *prefix, const Stored__Runner *runner)
{
    return arena_printf(arena, "%s%s/%s/%s/", prefix, runner->tenant, runner->name, runner->id);
}

/* With an empty id, the folder of the whole family. */
static inline char *key_in_family(Arena *arena, const char *prefix, const char *tenant, const char *family,
                                  const char *id)
{
    return arena_printf(arena, "%s%s/%s/%s%s", prefix, tenant, family, id, *id ? "/" : "");
}

static inline char *key_of_member(Arena *arena, const char *prefix, const Stored__Runner *runner)
{
    return key_in_family(arena, prefix, runner->tenant, runner->family, runner->id);
}

/* Padded, so that keys sort as their numbers do. */
static inline char *key_numbered(Arena *arena, const char *folder, uint64_t number)
{
    return arena_printf(arena, "%s%020" PRIu64, folder, number);
}

static inline char *key_of_snapshot(Arena *arena, const Stored__Runner *runner, uint64_t id)
{
    return key_numbered(arena, key_of_member(arena, KEYS_SNAPSHOTS, runner), id);
}

/* The folder of the index keys to the runners on which a rollout has failed. */
static inline char *key_of_failures(Arena *arena, const char *tenant, const char *template, int64_t rollout)
{
    return arena_printf(arena, KEYS_ROLLOUT_FAILURES "%s/%s/%020" PRId64 "/", tenant, template, rollout);
}
