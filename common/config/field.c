#include "common/config/field.h"

char *field_key(const Field *field)
{
    if (g_str_has_suffix(field->name, "_bytes") || g_str_has_suffix(field->name, "_ms"))
        return g_strndup(field->name, strrchr(field->name, '_') - field->name);
    return g_strdup(field->name);
}

const Field *field_find(const MessageType *type, const char *key)
{
    for (const Field *field = type->fields; field < type->fields + type->n_fields; field++) {
        g_autofree char *own = field_key(field);
        if (g_str_equal(own, key))
            return field;
    }
    return NULL;
}

/* protobuf-c shows a map as a list of messages, whose type protoc names. */
gboolean field_is_map(const Field *field)
{
    return field->type == PROTOBUF_C_TYPE_MESSAGE && field->label == PROTOBUF_C_LABEL_REPEATED &&
           g_str_has_suffix(((const MessageType *)field->descriptor)->name, "Entry");
}

const Field *only_list_of(const MessageType *type)
{
    return type->n_fields == 1 && type->fields->label == PROTOBUF_C_LABEL_REPEATED ? type->fields : NULL;
}
