/* What templates and requests may hold. */
#pragma once
#include "common/base/message.h"
#include "torpor/stored/v1/records.pb-c.h"

/* Checks a template, and fills in every default. */
gboolean spec_complete(Api__Template *template, Arena *arena, GError **error);
/* Splits NAME@VERSION, and returns the name. *version is zero if the reference has none. */
char *spec_parse_code(const char *reference, uint64_t *version, Arena *arena, GError **error);

/* Gives a new runner a label, which replaces any of the same key. The runner borrows the strings. */
gboolean spec_put_label(Stored__Runner *runner, char *key, char *value, Arena *arena, GError **error);
gboolean spec_check_runner(const Stored__Runner *runner, GError **error);

/* Gives a runner what it takes from its template whenever it is placed. It edits nothing that the runner
 * points to, and borrows from the template. */
void spec_take_settings(Stored__Runner *runner, const Api__Template *template, Arena *arena);
/* Gives a runner only the egress rules and the credentials of its template. */
void spec_take_access(Stored__Runner *runner, const Api__Template *template, Arena *arena);

gboolean spec_check_payload(Binary data, GError **error);
gboolean spec_check_timer(const Api__CreateTimerRequest *request, GError **error);
gboolean spec_check_start(const Api__ExecStart *start, GError **error);
/* Accepts USER, USER:GROUP or an empty string. */
gboolean spec_check_user(const char *user, GError **error);
gboolean spec_check_image(const Api__Image *image, GError **error);
gboolean spec_check_key(const char *idempotency_key, GError **error);
gboolean spec_check_owner(const char *owner, GError **error);
/* Replaces the list of rules, and edits nothing that the template points to. */
gboolean spec_change_egress(Api__Template *template, const Api__UpdateEgressRequest *request,
                            gboolean *changed, Arena *arena, GError **error);

/* Whether name_check() accepts the name. */
gboolean spec_is_name(const char *name);
