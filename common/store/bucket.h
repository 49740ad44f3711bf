/* What an s3: URL and the environment say about a bucket. */
#pragma once
#include "common/store/aws.h"

typedef struct {
    const char *url;    /* The bucket's HTTP URL, with a slash at its end. */
    const char *prefix; /* It ends with a slash, or is empty. */
    const char *scope;  /* The scope of SigV4 signatures. */
    uint64_t stall_ms;
} Bucket;

gboolean bucket_locate(Bucket *where, const char *url, const Aws *aws, Arena *arena, GError **error);
