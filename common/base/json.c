#include "common/base/json.h"

static size_t escaped_size(Binary text)
{
    size_t size = text.len;
    for (size_t i = 0; i < text.len; i++)
        if (strchr("\"\\\b\f\n\r\t", text.data[i]))
            size += 1;
        else if (text.data[i] < ' ')
            size += 5;
    return size;
}

json_t *json_with_payload(json_t *object, Binary payload, size_t room_bytes)
{
    const char *text = payload.len ? (const char *)payload.data : "";
    gboolean as_text = g_utf8_validate_len(text, payload.len, NULL) &&
                       (payload.len <= room_bytes / 6 || escaped_size(payload) <= room_bytes);
    g_autofree char *encoded = as_text ? NULL : g_base64_encode(payload.data, payload.len);
    json_object_set_new(object, encoded ? "data_b64" : "data",
                        encoded ? json_string(encoded) : json_stringn(text, payload.len));
    return object;
}

static int append_part(const char *part, size_t size, void *out)
{
    g_string_append_len(out, part, (gssize)size);
    return 0;
}

void json_append_line(GString *out, json_t *value)
{
    g_assert(value);
    json_dump_callback(value, append_part, out, JSON_COMPACT);
    g_string_append_c(out, '\n');
    json_decref(value);
}
