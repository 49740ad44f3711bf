#include "common/base/message.h"

#include <string.h>

void *message_new(Arena *arena, const MessageType *type)
{
    void *message = arena_alloc(arena, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

GBytes *message_encode(const void *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *data = g_malloc(size + 1);
    protobuf_c_message_pack(message, data);
    return g_bytes_new_take(data, size);
}

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, size);
}

static void keep(void *arena, void *block)
{
}

static ProtobufCMessage *unpack(Arena *arena, const MessageType *type, const void *data, size_t size)
{
    ProtobufCAllocator allocator = { .alloc = allocate, .free = keep, .allocator_data = arena };
    return protobuf_c_message_unpack(type, &allocator, size, data);
}

void *message_clone(Arena *arena, const void *message)
{
    g_autoptr(GBytes) bytes = message_encode(message);
    Binary encoded = binary_from_bytes(bytes);
    return unpack(arena, ((const ProtobufCMessage *)message)->descriptor, encoded.data, encoded.len);
}

void *const *message_values(const void *message, const ProtobufCFieldDescriptor *field, size_t *count)
{
    void *const *slot = G_STRUCT_MEMBER_P(message, field->offset);
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *count = G_STRUCT_MEMBER(size_t, message, field->quantifier_offset);
        return *slot;
    }
    gboolean is_chosen = !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                         G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) == field->id;
    *count = is_chosen && *slot;
    return slot;
}

gboolean message_differs(const void *before, const void *after)
{
    g_autoptr(GBytes) old = before ? message_encode(before) : NULL;
    g_autoptr(GBytes) new = message_encode(after);
    return !old || !g_bytes_equal(old, new);
}

/* protobuf-c would cut a string at a NUL, so that "a\0b" would name "a". The size of the allocation reveals
 * the cut. */
static gboolean string_is_text(const char *string)
{
    return string == protobuf_c_empty_string ||
           g_utf8_validate_len(string, arena_block_size(string) - 1, NULL);
}

static gboolean check_strings(const ProtobufCMessage *message, GError **error)
{
    const MessageType *type = message->descriptor;
    /* This loops by index, because `fields` is NULL in a type that has no fields. */
    for (unsigned index = 0; index < type->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &type->fields[index];
        if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        size_t count = 0;
        void *const *values = message_values(message, field, &count);
        for (size_t i = 0; i < count; i++) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE && !check_strings(values[i], error))
                return FALSE;
            if (field->type == PROTOBUF_C_TYPE_STRING && !string_is_text(values[i]))
                return fail(error, ERR_INVALID, "%s.%s must be UTF-8 text with no NUL", type->short_name,
                            field->name);
        }
    }
    return TRUE;
}

void *message_decode(Arena *arena, const MessageType *type, const void *data, size_t size, GError **error)
{
    ProtobufCMessage *message = unpack(arena, type, data, size);
    if (!message) {
        error_set(error, ERR_INVALID, "malformed %s", type->name);
        return NULL;
    }
    return check_strings(message, error) ? message : NULL;
}

void *record_decode(Arena *arena, const MessageType *type, const void *data, size_t size, GError **error)
{
    g_assert(g_str_equal(type->fields[0].name, "version"));
    ProtobufCMessage *record = unpack(arena, type, data, size);
    uint32_t version = record ? G_STRUCT_MEMBER(uint32_t, record, type->fields[0].offset) : 0;
    if (version == 0) {
        error_set(error, ERR_DAMAGED, "a stored %s record is damaged", type->short_name);
        return NULL;
    }
    if (version > FORMAT_VERSION) {
        error_set(error, ERR_PRECONDITION,
                  "a stored %s record has format version %u; upgrade Torpor to read it", type->short_name,
                  version);
        return NULL;
    }
    return record;
}

void *message_grow(Arena *arena, void *field, size_t *count)
{
    void **items;
    memcpy(&items, field, sizeof items);
    if (*count == 0 || *count * sizeof(void *) == arena_block_size(items)) {
        void **larger = arena_array(arena, void *, MAX(*count * 2, 4));
        if (*count)
            memcpy(larger, items, *count * sizeof(void *));
        items = larger;
        memcpy(field, &items, sizeof items);
    }
    return &items[(*count)++];
}

Binary binary_from_bytes(GBytes *bytes)
{
    return (Binary){ .len = g_bytes_get_size(bytes), .data = (uint8_t *)g_bytes_get_data(bytes, NULL) };
}

Binary binary_keep(Arena *arena, GBytes *bytes)
{
    Binary binary = binary_from_bytes(bytes);
    return (Binary){ binary.len, arena_copy(arena, binary.data, binary.len) };
}

Binary binary_from_string(const char *text)
{
    return (Binary){ .len = strlen(text), .data = (uint8_t *)text };
}

const char *enum_word(const ProtobufCEnumDescriptor *type, int value)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
    if (!known)
        return "unknown";
    /* The prefix is the type's name with an underscore for each word. */
    size_t prefix = 0;
    for (const char *c = type->short_name; *c; c++)
        prefix += g_ascii_isupper(*c) ? 2 : 1;
    g_autofree char *word = g_ascii_strdown(known->name + prefix, -1);
    return g_intern_string(word);
}

int enum_from_word(const ProtobufCEnumDescriptor *type, const char *word)
{
    for (unsigned i = 0; i < type->n_values; i++)
        if (g_str_equal(enum_word(type, type->values[i].value), word))
            return type->values[i].value;
    return -1;
}

static size_t envelope_offset(const ProtobufCMessage *envelope, const MessageType *type)
{
    const ProtobufCFieldDescriptor *field = envelope->descriptor->fields;
    for (; field->descriptor != type; field++)
        g_assert(field + 1 < envelope->descriptor->fields + envelope->descriptor->n_fields);
    return field->offset;
}

void envelope_put(void *envelope, const void *message)
{
    const MessageType *type = ((const ProtobufCMessage *)message)->descriptor;
    G_STRUCT_MEMBER(const void *, envelope, envelope_offset(envelope, type)) = message;
}

void *envelope_get(const void *envelope, const MessageType *type)
{
    return G_STRUCT_MEMBER(void *, envelope, envelope_offset(envelope, type));
}
