/* A template's credentials, which say which requests get a secret. Nothing here does any I/O. */
#pragma once
#include "common/base/message.h"
#include "common/policy/rule.h"
#include "torpor/v1/api.pb-c.h"

#define CREDENTIAL_SCOPE_OWNER "owner"
#define LIMIT_CREDENTIALS 64

/* Checks the credential, fills in its defaults, and normalises its fields. */
gboolean credential_complete(Api__Credential *credential, Arena *arena, GError **error);

/* `path` is as in the request line, and may have a query. A path that servers could read in more than one way
 * matches no prefix. */
gboolean credential_covers(const Api__Credential *credential, const char *method, const char *path);

/* These check the name and the value of a header, as HTTP defines them. */
gboolean text_is_token(const char *text);
gboolean text_is_field(const char *text);
