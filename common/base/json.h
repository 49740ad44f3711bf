/* Builds the lines of JSON that runners and the CLI's users read. */
#pragma once
#include <jansson.h>

#include "common/base/message.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Adds the payload to the object and returns the object. The key is "data" if the payload is UTF-8 with no
 * NUL and is short enough once escaped. Otherwise the key is "data_b64". */
json_t *json_with_payload(json_t *object, Binary payload, size_t room_bytes);
/* Takes ownership of the value. */
void json_append_line(GString *out, json_t *value);
