/* What etcd holds of a runner and all its forks, at one moment. */
#pragma once
#include "scheduler/state/context.h"

typedef struct {
    const Stored__Runner *runner;
    const Stored__Snapshot *snapshot; /* It has a ref. */
} Root;

typedef struct {
    Arena *arena;
    GHashTable *runners; /* By id. */
    GArray *roots;       /* Every snapshot that must restore. */
} Family;

/* Yields. Reads the family with this id. */
Family *family_read(const SchedulerContext *context, const char *tenant, const char *id, GError **error);
void family_free(Family *family);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Family, family_free)

/* A runner that reads this event in the segments of that id, or NULL. */
const Stored__Runner *family_find_reader(const Family *family, const char *id, uint64_t seq);

/* The part at that place, counted from 0, of what follows the prefix of a key or an object's name. */
char *path_part(const char *path, const char *prefix, guint place, Arena *arena);
