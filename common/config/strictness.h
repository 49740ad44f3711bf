/* Values that the YAML reader refuses because they would not mean what they say. A message cannot tell a zero
 * or an empty value from a field that is not set, and such a field means the default or no limit. */
#pragma once
#include "common/config/field.h"

/* Checks a key whose value is missing or empty. It fails if leaving the key out would allow more than an
 * empty value seems to. */
gboolean strictness_check_blank(const MessageType *type, const Field *field, GError **error);

/* Checks the value in `slot`, which was read from `text`. It fails for a zero that the message cannot keep,
 * and for a long period with no unit. Values that are not numbers pass. */
gboolean strictness_check_number(const Field *field, const char *text, const void *slot, GError **error);
