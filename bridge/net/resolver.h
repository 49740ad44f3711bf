/* Resolves names as the host would, but without search domains, so that a name in a rule means exactly
 * that name. */
#pragma once
#include "common/policy/rule.h"

#define RESOLVER_LIMIT_ADDRESSES 256

/* An empty path stands for the host's own file. The files are read at each lookup, so changes apply at
 * once. */
gboolean resolver_init(const char *resolv_conf_file, const char *hosts_file, GError **error);

/* Returns an array of Address, which may be empty. Yields. Fails with ERR_NOT_FOUND if there is no such
 * name. */
GArray *resolver_look_up(const char *name, GError **error);
