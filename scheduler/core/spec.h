/* What templates and requests may hold. */
#pragma once
#include "common/base/message.h"
#include "torpor/v1/api.pb-c.h"

/* Checks a template, and fills in every default. */
gboolean spec_complete(Api__Template *template, Arena *arena, GError **error);
/* *version is zero if the reference has none. */
char *spec_parse_code(const char *reference, uint64_t *version, Arena *arena, GError **error);

gboolean spec_check_create(const Api__CreateRunnerInstanceRequest *request, GError **error);
gboolean spec_check_command(char *const *command, size_t count, GError **error);
gboolean spec_check_key(const char *idempotency_key, GError **error);
