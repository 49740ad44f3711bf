/* A template's credentials: which requests get a secret. Pure. */
#pragma once
#include "common/base/message.h"
#include "common/policy/rule.h"
#include "torpor/v1/api.pb-c.h"

#define CREDENTIAL_SCOPE_OWNER "owner"
#define LIMIT_CREDENTIALS 64

/* Checks it, fills in the defaults, and spells every field in one way. */
gboolean credential_complete(Api__Credential *credential, Arena *arena, GError **error);

/* `path` is as in the request line, and may have a query. One that servers could read in more than one way is
 * below no prefix. */
gboolean credential_covers(const Api__Credential *credential, const char *method, const char *path);

/* As HTTP defines them, for the name and the value of a header. */
gboolean text_is_token(const char *text);
gboolean text_is_field(const char *text);
