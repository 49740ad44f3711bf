#include "common/config/strictness.h"

#include <string.h>

/* These keys need a value, and so do the fields of a oneof, such as quotas. Any other key may be empty, which
 * means "none", as in `egress: []`. */
static const struct {
    const char *message, *key;
    const char *when_left_out;
} never_blank[] = {
    { .message = "Credential", .key = "methods", .when_left_out = "requests with any method get the secret" },
    { .message = "Credential", .key = "paths", .when_left_out = "requests for any path get the secret" },
    { .message = "Credential", .key = "scope", .when_left_out = "the tenant's secret is used" },
    { .message = "Credential", .key = "budget", .when_left_out = "tokens are not limited" },
    { .message = "Budget", .key = "per", .when_left_out = "the budget starts afresh each day" },
    { .message = "Template", .key = "image", .when_left_out = "runners get the node's own /usr" },
    { .message = "Template",
      .key = "run_as",
      .when_left_out = "runners run as the image's user, or as root" },
    { .message = "Template", .key = "read_only_root", .when_left_out = "the root can be written" },
    { .message = "Template", .key = "ephemeral", .when_left_out = "disks are stored" },
    { .message = "Template", .key = "ttl", .when_left_out = "runners are never deleted" },
    { .message = "Template", .key = "pool", .when_left_out = "runners go to the pool general" },
    { .message = "Tenant", .key = "regions", .when_left_out = "every region is allowed" },
    { .message = "Authority", .key = "endpoints", .when_left_out = "new nodes are given `listen`" },
    { .message = "Authority", .key = "uplinks", .when_left_out = "new nodes are given `uplink_listen`" },
    { .message = "Scheduler",
      .key = "hold_deletions",
      .when_left_out = "objects are deleted from the store" },
    { .message = "Node", .key = "pool", .when_left_out = "the node takes the runners of the pool general" },
};

gboolean strictness_check_blank(const MessageType *type, const Field *field, GError **error)
{
    g_autofree char *key = field_key(field);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return fail(error, ERR_INVALID, "%s is empty: give it a value, or leave it out", key);
    for (size_t i = 0; i < G_N_ELEMENTS(never_blank); i++)
        if (g_str_equal(never_blank[i].message, type->short_name) && g_str_equal(never_blank[i].key, key))
            return fail(error, ERR_INVALID, "%s is empty: give it a value, or leave it out, in which case %s",
                        key, never_blank[i].when_left_out);
    return TRUE;
}

static gboolean is_zero(const Field *field, const void *slot)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
        return *(const uint32_t *)slot == 0;
    case PROTOBUF_C_TYPE_UINT64:
        return *(const uint64_t *)slot == 0;
    case PROTOBUF_C_TYPE_DOUBLE:
        return *(const double *)slot == 0;
    default:
        return FALSE;
    }
}

/* A zero is kept in a list, and in a field of a oneof, which records that it is set. */
static gboolean keeps_zero(const Field *field)
{
    return field->label == PROTOBUF_C_LABEL_REPEATED || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}

/* People think of these periods in days. Read as seconds, they would delete data or renew a budget too soon.
 */
static gboolean needs_unit(const Field *field)
{
    return g_str_equal(field->name, "ttl_ms") || g_str_equal(field->name, "per_ms") ||
           g_str_has_suffix(field->name, "_retention_ms");
}

gboolean strictness_check_number(const Field *field, const char *text, const void *slot, GError **error)
{
    if (is_zero(field, slot) && !keeps_zero(field))
        return fail(error, ERR_INVALID, "it cannot be zero; write %s, or leave it out for the default",
                    g_str_has_suffix(field->name, "_ms") ? "a longer time or never" : "a larger number");
    if (needs_unit(field) && !strpbrk(text, G_CSET_a_2_z G_CSET_A_2_Z))
        return fail(error, ERR_INVALID, "a bare number is ambiguous: give it a unit, as in 30s or 30d");
    return TRUE;
}
