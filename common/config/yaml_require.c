#include "common/config/field.h"
#include "common/config/yaml.h"

static gboolean is_given(const ProtobufCMessage *message, char *const *path)
{
    const Field *field = protobuf_c_message_descriptor_get_field_by_name(message->descriptor, *path);
    const void *value = G_STRUCT_MEMBER(void *, message, field->offset);
    if (path[1])
        return value && is_given(value, path + 1);
    return field->label == PROTOBUF_C_LABEL_REPEATED
               ? G_STRUCT_MEMBER(size_t, message, field->quantifier_offset) > 0
               : *(const char *)value != '\0';
}

gboolean yaml_require(const void *message, const char *keys, GError **error)
{
    g_auto(GStrv) required = g_strsplit(keys, " ", -1);
    for (char **key = required; *key; key++) {
        g_auto(GStrv) path = g_strsplit(*key, ".", -1);
        if (!is_given(message, path))
            return fail(error, ERR_INVALID, "%s is missing", *key);
    }
    return TRUE;
}
