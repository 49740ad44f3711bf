/* etcd's revision only ever rises. If an answer has a lower one than an earlier answer had, etcd has been
 * started on an empty data folder or on an older copy. From then on no request is sent but a read that looks
 * for its return. For this module alone. */
#pragma once
#include "common/base/error.h"

typedef struct {
    int64_t highest;
    gboolean is_behind;
} Watermark;

/* `expected` is what `highest` was when the request was sent. ERR_UNAVAILABLE if the answer is from before
 * that. */
gboolean watermark_note(Watermark *watermark, int64_t expected, int64_t revision, GError **error);
