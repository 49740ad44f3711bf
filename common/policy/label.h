/* The labels of nodes, by which templates choose where their runners run. */
#pragma once
#include "common/base/error.h"

/* Fails with ERR_INVALID unless both the key and the value are valid. The message starts with `what`. */
gboolean label_check(const char *what, const char *key, const char *value, GError **error);
