#include "scheduler/etcd/framing.h"

#include "common/base/text.h"

Binary framing_encode(const void *message, Arena *arena)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *frame = arena_alloc(arena, FRAMING_PREFIX_BYTES + size);
    uint32_t length = GUINT32_TO_BE(size);
    memcpy(frame + 1, &length, sizeof length);
    protobuf_c_message_pack(message, frame + FRAMING_PREFIX_BYTES);
    return (Binary){ .len = FRAMING_PREFIX_BYTES + size, .data = frame };
}

size_t framing_parse(Binary body, Binary *message, GError **error)
{
    if (body.len < FRAMING_PREFIX_BYTES)
        return 0;
    uint32_t length = 0;
    memcpy(&length, body.data + 1, sizeof length);
    size_t size = GUINT32_FROM_BE(length);
    if (body.data[0]) {
        error_set(error, ERR_UNAVAILABLE, "the response is compressed, or is not gRPC");
        return 0;
    }
    if (size > FRAMING_LIMIT_BYTES) {
        error_set(error, ERR_EXHAUSTED, "the response has %zu bytes, and the limit is %zu", size,
                  FRAMING_LIMIT_BYTES);
        return 0;
    }
    if (size > body.len - FRAMING_PREFIX_BYTES)
        return 0;
    *message = (Binary){ .len = size, .data = body.data + FRAMING_PREFIX_BYTES };
    return FRAMING_PREFIX_BYTES + size;
}

gboolean framing_check_status(const char *status, const char *message, GError **error)
{
    guint64 code = 0;
    if (!status || !g_ascii_isdigit(*status) ||
        !g_ascii_string_to_unsigned(status, 10, 0, ERR_UNAUTHENTICATED, &code, NULL))
        return fail(error, ERR_UNAVAILABLE, "the response has no valid gRPC status");
    if (!code)
        return TRUE;
    if (!message || !*message)
        return fail(error, (ErrorCode)code, "gRPC status %s", status);
    /* gRPC's specification says that a message with broken percent-encoding is shown as it is. */
    g_autofree char *decoded = g_uri_unescape_string(message, NULL);
    const char *text = decoded ? decoded : message;
    g_autofree char *shown = text_printable(text, strlen(text));
    return fail(error, (ErrorCode)code, "%s", shown);
}
