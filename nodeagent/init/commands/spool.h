/* The output of one command, by offset. It is in a file in memory, so that no child of init holds a copy. All
 * spools share one budget. */
#pragma once
#include "nodeagent/init/core/connection.h"

typedef struct Spool {
    struct Spool *next;
    int fd;
    uint64_t start, end;
    uint64_t needed_from; /* What is before this may be dropped, to make room. */
    bool has_reader;
    Buffer switches; /* The offsets at which the output changes between stdout and stderr. */
    bool starts_as_stderr;
} Spool;

void spools_set_budget(size_t bytes);

/* False, with errno set, on failure. Close it then too. */
bool spool_open(Spool *spool);
void spool_close(Spool *spool);

/* Drops the oldest output of the spools that have most to spare, and returns whether this one may grow. */
bool spool_make_room(const Spool *spool);
void spool_append(Spool *spool, bool is_stderr, const void *data, size_t size);
void spool_drop(Spool *spool, uint64_t offset);
/* Sends one frame, from an offset that it has, and returns the offset after that. */
uint64_t spool_send(const Spool *spool, uint64_t offset, Connection *connection);
