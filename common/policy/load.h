/* Arithmetic on the resources that runners ask of a node. Schedulers use it to choose a node, and the node
 * uses it to decide whether it accepts a runner. */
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

/* Returns the load of one runner. */
Load load_of(const Api__Resources *resources);
/* A NULL message gives a load of zero. */
Load load_read(const Api__Load *message);
Api__Load *load_describe(Load load, Arena *arena);
Load load_plus(Load a, Load b);
Load load_minus(Load a, Load b);

/* Returns a bit for each kind of resource in which the load exceeds the limit. A limit of zero means no
 * limit. */
unsigned load_excess(Load load, Load limit);
/* Turns bits from load_excess() into text, such as "cpu and memory". */
char *load_name_kinds(unsigned kinds, Arena *arena);
/* Returns the largest fraction of the capacity that the load takes in any kind of resource. */
double load_share(Load load, Load capacity);
