/* Compares what two credentials allow. Pure. */
#pragma once
#include "common/policy/credential.h"

/* Whether one of the list puts the same secret on every request that `credential` puts it on, in the same
 * way, and has a budget that is no tighter. All must have been completed. */
gboolean terms_are_included(const Api__Credential *credential, Api__Credential *const *list, size_t count);
