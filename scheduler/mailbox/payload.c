#include "common/store/layout.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/encryption/own_keys.h"
#include "scheduler/state/tenants/write_rate.h"

#define INLINE_BYTES (32 * KIB)
/* Payloads that are no larger than this on average gain little from a blob, and never count as bulky. */
#define SMALL_BYTES (2 * KIB)

Stored__Payload *payload_new(Arena *arena, Binary data)
{
    Stored__Payload *payload = message_new(arena, &stored__payload__descriptor);
    payload->data = data;
    return payload;
}

size_t payload_size(const Stored__Payload *payload)
{
    return *payload->blob || payload->is_sealed ? payload->length : payload->data.len;
}

static size_t plain_bytes(const Stored__Payload *payload)
{
    return payload->is_sealed ? 0 : payload->data.len;
}

char *payload_object_name(Arena *arena, const Stored__Runner *runner, const char *kind)
{
    g_autofree char *folder = layout_log(runner->tenant, runner->family, runner->id),
                    *random = random_hex(12);
    return arena_printf(arena, "%s%s.%s", folder, random, kind);
}

/* The payloads of an ephemeral runner that stay in etcd are encrypted with its own key too. */
static gboolean seal_all(const RunnerChange *change, Stored__Payload **payloads, size_t count, GError **error)
{
    g_auto(Vault) vault = { 0 };
    if (!own_key_open(change->context, &change->runner, &vault, error))
        return FALSE;
    for (size_t i = 0; i < count; i++) {
        Stored__Payload *payload = payloads[i];
        if (!plain_bytes(payload))
            continue;
        g_autoptr(GBytes) sealed = key_seal(&vault.key, binary_from_string(change->runner.id), payload->data);
        payload->length = payload->data.len;
        payload->data = binary_keep(change->arena, sealed);
        payload->is_sealed = TRUE;
    }
    return TRUE;
}

static gboolean are_bulky(size_t bytes, size_t count)
{
    return bytes > count * SMALL_BYTES;
}

gboolean payloads_need_blob(const RunnerChange *change, size_t bytes, size_t count)
{
    return bytes > INLINE_BYTES ||
           (are_bulky(bytes, count) &&
            !write_rate_has_payload_room(change->context, change->runner.tenant, bytes));
}

gboolean payloads_spill(const RunnerChange *change, Stored__Payload **payloads, size_t count, GError **error)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += plain_bytes(payloads[i]);
    if (!payloads_need_blob(change, bytes, count)) {
        if (are_bulky(bytes, count))
            write_rate_count_payload(change->context, change->runner.tenant, bytes);
        return !change->runner.spec->ephemeral || seal_all(change, payloads, count, error);
    }
    if (upkeep_space(change->context->upkeep).is_full)
        return fail(error, ERR_UNAVAILABLE, "etcd is at its quota");

    char *name = payload_object_name(change->arena, &change->runner, "blob");
    write_objects_note_stored(change->objects, name);
    g_autoptr(GByteArray) blob = g_byte_array_sized_new(bytes);
    for (size_t i = 0; i < count; i++) {
        Stored__Payload *payload = payloads[i];
        if (!plain_bytes(payload))
            continue;
        payload->blob = name;
        payload->offset = blob->len;
        payload->length = payload->data.len;
        g_byte_array_append(blob, payload->data.data, payload->data.len);
        payload->data = (Binary){ 0 };
    }
    g_auto(Vault) vault = { 0 };
    return own_key_open(change->context, &change->runner, &vault, error) &&
           object_put(&vault, "blob", name, (Binary){ blob->len, blob->data }, error);
}

gboolean payload_fetch(Fetcher *fetcher, const Stored__Payload *payload, Arena *arena, Binary *data,
                       GError **error)
{
    g_auto(Vault) vault = { 0 };
    if (payload->is_sealed) {
        g_autoptr(GBytes) plain =
            own_key_open(fetcher->context, fetcher->runner, &vault, error)
                ? key_open(&vault.key, binary_from_string(fetcher->runner->id), payload->data, error)
                : NULL;
        *data = plain ? binary_keep(arena, plain) : (Binary){ 0 };
        return plain != NULL;
    }
    if (!*payload->blob) {
        *data = payload->data;
        return TRUE;
    }
    if (g_strcmp0(fetcher->name, payload->blob) != 0) {
        fetcher_clear(fetcher);
        if (!own_key_open(fetcher->context, fetcher->runner, &vault, error) ||
            !(fetcher->content = object_get(&vault, "blob", payload->blob, OBJECT_LIMIT_BYTES, error)))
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
