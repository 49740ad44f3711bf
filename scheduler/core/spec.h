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
gboolean spec_check_owner(const char *owner, GError **error);
/* Whether a runner with that owner, which may be empty, can have the template. */
gboolean spec_check_fit(const Api__Template *template, const char *owner, GError **error);
/* Replaces the list of rules, and edits nothing that the template points to. */
gboolean spec_change_egress(Api__Template *template, const Api__UpdateEgressRequest *request,
                            gboolean *changed, Arena *arena, GError **error);
