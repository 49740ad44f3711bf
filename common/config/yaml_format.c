#include <inttypes.h>
#include <yaml.h>

#include "common/base/text.h"
#include "common/config/field.h"
#include "common/config/yaml.h"

static int add_message(yaml_document_t *document, const ProtobufCMessage *message);

static int add_text(yaml_document_t *document, const char *text)
{
    gboolean like_null = !*text || g_str_equal(text, "~") || g_ascii_strcasecmp(text, "null") == 0;
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                    like_null ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_ANY_SCALAR_STYLE);
}

/* Returns 0, and adds nothing, if the number is zero. A zero in a oneof is added, since it differs from an
 * unset field. */
static int add_number(yaml_document_t *document, const Field *field, const void *slot)
{
    g_autofree char *text = NULL;
    if (field->type == PROTOBUF_C_TYPE_DOUBLE)
        text = g_strdup_printf("%.15g", *(const double *)slot);
    else if (field->type == PROTOBUF_C_TYPE_UINT32)
        text = g_strdup_printf("%u", *(const uint32_t *)slot);
    else if (g_str_has_suffix(field->name, "_bytes"))
        text = size_format(*(const uint64_t *)slot);
    else if (g_str_has_suffix(field->name, "_ms"))
        text = duration_format(*(const uint64_t *)slot);
    else
        text = g_strdup_printf("%" PRIu64, *(const uint64_t *)slot);
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF || g_ascii_strtod(text, NULL) != 0 ||
                   g_str_equal(text, "never")
               ? add_text(document, text)
               : 0;
}

static int add_map(yaml_document_t *document, const MessageType *type, void *const *entries, size_t count)
{
    int map = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    for (size_t i = 0; i < count; i++) {
        int key = add_text(document, G_STRUCT_MEMBER(char *, entries[i], type->fields[0].offset));
        int value = add_text(document, G_STRUCT_MEMBER(char *, entries[i], type->fields[1].offset));
        yaml_document_append_mapping_pair(document, map, key, value);
    }
    return map;
}

static int add_list(yaml_document_t *document, const Field *field, void *const *items, size_t count)
{
    gboolean of_texts = field->type == PROTOBUF_C_TYPE_STRING;
    int list = yaml_document_add_sequence(document, NULL,
                                          of_texts ? YAML_FLOW_SEQUENCE_STYLE : YAML_BLOCK_SEQUENCE_STYLE);
    for (size_t i = 0; i < count; i++)
        yaml_document_append_sequence_item(
            document, list, of_texts ? add_text(document, items[i]) : add_message(document, items[i]));
    return list;
}

/* Returns 0 for a field that is not set. */
static int add_field(yaml_document_t *document, const ProtobufCMessage *message, const Field *field)
{
    void *const *slot = G_STRUCT_MEMBER_P(message, field->offset);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
        G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) != field->id)
        return 0;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        size_t count = 0;
        void *const *items = message_values(message, field, &count);
        if (!count)
            return 0;
        return field_is_map(field) ? add_map(document, field->descriptor, items, count)
                                   : add_list(document, field, items, count);
    }
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *slot ? add_message(document, *slot) : 0;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return *(const char *)*slot ? add_text(document, *slot) : 0;
    if (field->type == PROTOBUF_C_TYPE_BOOL)
        return *(const protobuf_c_boolean *)slot ? add_text(document, "true") : 0;
    return add_number(document, field, slot);
}

static int add_message(yaml_document_t *document, const ProtobufCMessage *message)
{
    const MessageType *type = message->descriptor;
    if (only_list_of(type))
        return add_field(document, message, type->fields);
    int mapping = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    for (const Field *field = type->fields; field < type->fields + type->n_fields; field++) {
        g_autofree char *key = field_key(field);
        int value = add_field(document, message, field);
        if (value)
            yaml_document_append_mapping_pair(document, mapping, add_text(document, key), value);
    }
    return mapping;
}

static int append_output(void *text, unsigned char *data, size_t size)
{
    g_string_append_len(text, (const char *)data, (gssize)size);
    return 1;
}

char *yaml_format(const void *message)
{
    yaml_document_t document;
    yaml_document_initialize(&document, NULL, NULL, NULL, TRUE, TRUE);
    add_message(&document, message);

    GString *text = g_string_new(NULL);
    yaml_emitter_t emitter;
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output(&emitter, append_output, text);
    yaml_emitter_set_unicode(&emitter, TRUE);
    yaml_emitter_set_width(&emitter, -1);
    yaml_emitter_dump(&emitter, &document);
    yaml_emitter_delete(&emitter);
    return g_string_free(text, FALSE);
}
