/* Compares what two credentials allow. Nothing here does any I/O. */
#pragma once
#include "common/policy/credential.h"

/* Whether some credential in the list adds the same secret, in the same way, to every request that
 * `credential` covers, with a budget that is no tighter. All of them must have passed
 * credential_complete(). */
gboolean terms_are_included(const Api__Credential *credential, Api__Credential *const *list, size_t count);
