/* A tenant's versions of code. Whoever is about to name one in a record finds it here first, which keeps it
 * from the garbage collector for most of `code_retention`. Calls that take an error yield. */
#pragma once
#include "scheduler/state/context.h"

/* Formats NAME@VERSION. */
char *code_reference(const Api__Code *code, Arena *arena);
/* When the upload of a bundle has begun. */
int64_t code_upload_time_us(const char *bundle);

/* Sets the release's code and bundle. A reference without a version stands for the newest that no rollout has
 * rejected. */
gboolean code_find(const SchedulerContext *context, const char *tenant, const char *reference,
                   Stored__Release *release, Arena *arena, GError **error);
/* Notes that the version is in use. ERR_ABORTED if the record is no longer at that revision. */
gboolean code_touch(const SchedulerContext *context, const char *key, int64_t revision, Stored__Code *record,
                    GError **error);

/* Adds a write that marks NAME@VERSION as rejected by a rollout, or clears that mark. */
gboolean code_set_rejected(const SchedulerContext *context, const char *tenant, const char *reference,
                           gboolean taken_back, Txn *txn, GError **error);
/* Adds the replication version by which other regions learn of that mark. A transaction may have only one. */
gboolean code_replicate_rejection(const SchedulerContext *context, const char *tenant, const char *reference,
                                  Txn *txn, GError **error);
/* Gives NAME@VERSION the mark of another region's record of it, if that is the later one. */
gboolean code_adopt_rejection(const SchedulerContext *context, const char *tenant, const char *reference,
                              const Stored__Code *theirs, GError **error);

/* Stores a bundle as a version of the code. The archive must have been checked, and `digest` must be its
 * SHA-256. */
Api__Code *code_push(SchedulerContext *context, const char *tenant, const char *name, Binary archive,
                     const char *digest, Arena *arena, GError **error);
/* Replaces a spec's code and bundle, which are another region's, by this one's, and copies the content if
 * need be. If both regions have given that version to different content, the copy gets the next. */
gboolean code_adopt(SchedulerContext *context, const Vault *from, Api__Template *spec, char **bundle,
                    Arena *arena, GError **error);
