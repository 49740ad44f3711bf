/* Private to this module: detects an etcd that has lost data. etcd's revision only rises, so an answer with a
 * lower revision than an earlier one means that etcd was started on an empty data folder or on an older copy.
 * From then on, calls fail, and only check whether the right data is back. */
#pragma once
#include "scheduler/etcd/members.h"

typedef struct {
    int64_t highest;
    char *problem; /* NULL unless etcd is behind. */
    /* A lease that only the wrong etcd has, or zero. The wrong etcd's revision rises as its leases expire, so
     * the revision alone cannot show that the right etcd is back. */
    int64_t marker_lease;
    gboolean is_checking;
} Watermark;

/* Records the revision of an answer. `expected` is the value that `highest` had when the request was sent.
 * Fails with ERR_UNAVAILABLE if the revision is lower, or if etcd has been found behind meanwhile. */
gboolean watermark_note(Watermark *watermark, int64_t expected, int64_t revision, GError **error);
/* Yields. Asks etcd for its revision. ERR_UNAVAILABLE if it is behind. */
gboolean watermark_check(Watermark *watermark, Members *members, GError **error);
