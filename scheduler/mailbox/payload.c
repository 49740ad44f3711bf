#include "common/store/layout.h"
#include "scheduler/mailbox/parts.h"
#include "scheduler/state/vaults.h"

#define INLINE_BYTES (32 * KIB)

Stored__Payload *payload_new(Arena *arena, Binary data)
{
    Stored__Payload *payload = message_new(arena, &stored__payload__descriptor);
    payload->data = data;
    return payload;
}

size_t payload_size(const Stored__Payload *payload)
{
    return *payload->blob ? payload->length : payload->data.len;
}

char *payload_object_name(Arena *arena, const Stored__Runner *runner, const char *kind)
{
    g_autofree char *folder = layout_log(runner->tenant, runner->family, runner->id),
                    *random = random_hex(12);
    return arena_printf(arena, "%s%s.%s", folder, random, kind);
}

gboolean payloads_spill(const Change *change, Stored__Payload **payloads, size_t count, GError **error)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += payloads[i]->data.len;
    if (bytes <= INLINE_BYTES)
        return TRUE;

    char *name = payload_object_name(change->arena, &change->runner, "blob");
    g_autoptr(GByteArray) blob = g_byte_array_sized_new(bytes);
    for (size_t i = 0; i < count; i++) {
        Stored__Payload *payload = payloads[i];
        if (!payload->data.len)
            continue;
        payload->blob = name;
        payload->offset = blob->len;
        payload->length = payload->data.len;
        g_byte_array_append(blob, payload->data.data, payload->data.len);
        payload->data = (Binary){ 0 };
    }
    const Vault *vault = vaults_get(change->region->vaults, change->runner.tenant, error);
    return vault && object_put(vault, "blob", name, (Binary){ blob->len, blob->data }, error);
}

gboolean payload_fetch(Fetcher *fetcher, const Stored__Payload *payload, Arena *arena, Binary *data,
                       GError **error)
{
    if (!*payload->blob) {
        *data = payload->data;
        return TRUE;
    }
    if (g_strcmp0(fetcher->name, payload->blob) != 0) {
        fetcher_clear(fetcher);
        const Vault *vault = vaults_get(fetcher->region->vaults, fetcher->tenant, error);
        if (!vault ||
            !(fetcher->content = object_get(vault, "blob", payload->blob, OBJECT_LIMIT_BYTES, error)))
            return FALSE;
        fetcher->name = g_strdup(payload->blob);
    }
    Binary blob = binary_from_bytes(fetcher->content);
    if ((size_t)payload->offset + payload->length > blob.len)
        return fail(error, ERR_DAMAGED, "%s is too short", payload->blob);
    *data = (Binary){ payload->length, arena_copy(arena, blob.data + payload->offset, payload->length) };
    return TRUE;
}

void fetcher_clear(Fetcher *fetcher)
{
    g_clear_pointer(&fetcher->name, g_free);
    g_clear_pointer(&fetcher->content, g_bytes_unref);
}
