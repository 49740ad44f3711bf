/* Looks names up as the host would, but with no search domains: a rule names just what it says. */
#pragma once
#include "common/policy/rule.h"

#define RESOLVER_LIMIT_ADDRESSES 256

/* Paths, or empty for the host's. They are read at each lookup, so changes apply at once. */
gboolean resolver_init(const char *resolv_conf_file, const char *hosts_file, GError **error);

/* Yields. Of Address, and maybe empty. ERR_NOT_FOUND if there is no such name. */
GArray *resolver_look_up(const char *name, GError **error);
