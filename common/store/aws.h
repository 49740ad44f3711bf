/* Finds credentials through the AWS_* variables of the environment. */
#pragma once
#include "common/http/http.h"

typedef struct Aws Aws;

typedef struct {
    const char *access_key, *secret_key;
    const char *token; /* Empty unless they are temporary. */
} AwsKeys;

/* Fails unless the environment names a source of credentials. */
Aws *aws_new(GError **error);
void aws_free(Aws *aws);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Aws, aws_free)

HttpClient *aws_http(const Aws *aws);
const char *aws_region(const Aws *aws);
/* `service` is "S3" or "STS". Returns NULL unless the environment names an endpoint for it. */
const char *aws_endpoint(const Aws *aws, const char *service);

/* Copies the current keys into the arena. Yields if they have to be renewed first. */
gboolean aws_keys(Aws *aws, AwsKeys *keys, Arena *arena, GError **error);
/* Call this when a server has refused the keys. The next aws_keys() then asks their source again. */
void aws_invalidate_keys(Aws *aws, const AwsKeys *keys);

/* Describes a failed response, for an error message. */
char *aws_describe_failure(long status, GBytes *body, Arena *arena);
