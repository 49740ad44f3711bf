/* What runners ask of a node. Schedulers choose by it, and the node itself has the last word. */
#pragma once
#include "common/base/message.h"
#include "torpor/v1/api.pb-c.h"

typedef enum {
    LOAD_RUNNERS,
    LOAD_CPU, /* In thousandths of a core, so that sums are exact. */
    LOAD_MEMORY,
    LOAD_DISK,
    LOAD_KINDS,
} LoadKind;

typedef struct {
    uint64_t of[LOAD_KINDS];
} Load;

/* Of one runner. */
Load load_of(const Api__Resources *resources);
/* NULL is no load. */
Load load_read(const Api__Load *message);
Api__Load *load_describe(Load load, Arena *arena);
Load load_plus(Load a, Load b);
Load load_minus(Load a, Load b);

/* A bit for each kind in which the load is past the limit. A limit of zero is none. */
unsigned load_excess(Load load, Load limit);
/* Such bits as "cpu and memory". */
char *load_name_kinds(unsigned kinds, Arena *arena);
/* The largest part that it takes of any kind. */
double load_share(Load load, Load capacity);

/* For the labels of nodes. `what` is for the message. */
gboolean label_check(const char *what, const char *key, const char *value, GError **error);
