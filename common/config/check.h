/* Checks that several configs share. Errors begin with the path of a key, for yaml_blame(). */
#pragma once
#include "common/base/message.h"

/* Checks that every key whose name ends in _file, at any depth, is unset or names a readable file. */
gboolean config_check_files(const void *config, GError **error);
/* Checks that the address is empty or HOST:PORT. */
gboolean config_check_address(const char *key, const char *address, GError **error);
gboolean config_check_addresses(const char *key, char *const *addresses, size_t count, GError **error);
