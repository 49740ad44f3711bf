/* JSON lines, as runners and the CLI's users get them. */
#pragma once
#include <jansson.h>

#include "common/base/message.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Adds "data" if the payload is UTF-8 with no NUL and fits the room once escaped, else "data_b64". Returns
 * the object. */
json_t *json_with_payload(json_t *object, Binary payload, size_t room_bytes);
/* Takes the value. */
void json_append_line(GString *out, json_t *value);
