/* The AWS_* variables, and the credentials that they lead to. docs/storage.md lists them. */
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
/* For "S3" or "STS". NULL unless the environment names one. */
const char *aws_endpoint(const Aws *aws, const char *service);

/* Yields when they have to be renewed. The result is a copy in the arena. */
gboolean aws_keys(Aws *aws, AwsKeys *keys, Arena *arena, GError **error);
/* After a server has refused them: the next call asks their source again. */
void aws_doubt_keys(Aws *aws, const AwsKeys *keys);

/* What a failed response says, fit for a message. */
char *aws_complaint(long status, GBytes *body, Arena *arena);
