#include "common/config/check.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/config/field.h"

static gboolean check_file(const char *key, const char *path, GError **error)
{
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        return fail(error, ERR_INVALID, "%s: %s is a folder", key, path);
    return !*path || faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0 ||
           fail_errno(error, "%s: read %s", key, path);
}

static gboolean check_field(const void *config, const Field *field, GError **error)
{
    if (g_str_has_suffix(field->name, "_file"))
        return check_file(field->name, G_STRUCT_MEMBER(char *, config, field->offset), error);
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        return TRUE;
    size_t count = 0;
    void *const *sections = message_values(config, field, &count);
    for (size_t i = 0; i < count; i++)
        if (!config_check_files(sections[i], error))
            return field->label == PROTOBUF_C_LABEL_REPEATED ? fail_in(error, "%s[%zu].", field->name, i)
                                                             : fail_in(error, "%s.", field->name);
    return TRUE;
}

gboolean config_check_files(const void *config, GError **error)
{
    const MessageType *type = ((const ProtobufCMessage *)config)->descriptor;
    for (const Field *field = type->fields; field < type->fields + type->n_fields; field++)
        if (!check_field(config, field, error))
            return FALSE;
    return TRUE;
}

/* With no port, gRPC takes 443. */
gboolean config_check_address(const char *key, const char *address, GError **error)
{
    g_autofree char *url = g_strconcat("grpc://", address, NULL), *shown = text_excerpt(address);
    return (!strpbrk(address, "/?#@ ,") && g_uri_is_valid(url, G_URI_FLAGS_NONE, NULL)) ||
           fail(error, ERR_INVALID, "%s: \"%s\" is not HOST:PORT", key, shown);
}

gboolean config_check_addresses(const char *key, char *const *addresses, size_t count, GError **error)
{
    for (size_t i = 0; i < count; i++) {
        g_autofree char *item = g_strdup_printf("%s[%zu]", key, i);
        if (!*addresses[i])
            return fail(error, ERR_INVALID, "%s is empty", item);
        if (!config_check_address(item, addresses[i], error))
            return FALSE;
    }
    return TRUE;
}
