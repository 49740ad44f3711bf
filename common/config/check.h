/* Checks that several configs share. Errors begin with the path of a key, for yaml_blame(). */
#pragma once
#include "common/base/message.h"

/* Each key that ends in _file, at any depth, names a file that this process can read, if it is set. */
gboolean config_check_files(const void *config, GError **error);
/* HOST:PORT, if it is set. */
gboolean config_check_address(const char *key, const char *address, GError **error);
gboolean config_check_addresses(const char *key, char *const *addresses, size_t count, GError **error);
