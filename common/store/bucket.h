/* What an s3: URL and the environment say about a bucket. */
#pragma once
#include "common/store/aws.h"

typedef struct {
    const char *url;    /* For HTTP, with a slash at its end. */
    const char *prefix; /* The same, or empty. */
    const char *scope;  /* Of signatures. */
    uint64_t stall_ms;
} Bucket;

gboolean bucket_locate(Bucket *where, const char *url, const Aws *aws, Arena *arena, GError **error);
