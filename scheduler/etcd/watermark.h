/* etcd's revision only ever rises. If an answer has a lower one than an earlier answer had, etcd has been
 * started on an empty data folder or on an older copy. From then on, calls only look for the right etcd's
 * return. For this module alone. */
#pragma once
#include "scheduler/etcd/members.h"

typedef struct {
    int64_t highest;
    char *problem; /* NULL unless etcd is behind. */
    /* A lease that only the wrong etcd has, or zero. That etcd's revision creeps up as its leases expire, so
     * the revision alone does not tell that the right one is back. */
    int64_t stain;
    gboolean is_looking;
} Watermark;

/* `expected` is what `highest` was when the request was sent. ERR_UNAVAILABLE if the answer is from before
 * that, or if etcd has been found behind meanwhile. */
gboolean watermark_note(Watermark *watermark, int64_t expected, int64_t revision, GError **error);
/* Yields. Asks etcd for its revision. ERR_UNAVAILABLE if it is behind. */
gboolean watermark_check(Watermark *watermark, Members *members, GError **error);
