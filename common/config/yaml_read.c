#include <math.h>
#include <yaml.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/field.h"
#include "common/config/strictness.h"
#include "common/config/yaml.h"
#include "proto/limits.h"

#define LIMIT_FILE_BYTES MIB
#define LIMIT_DEPTH 16
#define LIMIT_ANCHORS 1000

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_event_t, yaml_event_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_document_t, yaml_document_delete)

typedef struct {
    Arena *arena;
    const char *path;
    yaml_document_t *document;
    size_t text_bytes; /* The size of the text with its aliases expanded. */
} Reader;

static gboolean read_message(Reader *reader, const yaml_node_t *node, const char *what, void *message,
                             GError **error);

static gboolean read_list(Reader *reader, const yaml_node_t *node, const Field *field, const char *what,
                          void *message, GError **error);

/* Puts the file and the line before the error that is already set. */
static gboolean at_line(const Reader *reader, yaml_mark_t mark, GError **error)
{
    error_recode(error, ERR_INVALID);
    return fail_in(error, "%s, line %zu: ", reader->path, mark.line + 1);
}

#define fail_at(reader, mark, error, ...)                                                                    \
    (error_set(error, ERR_INVALID, __VA_ARGS__), at_line(reader, mark, error))

/* Looks for invisible characters that pasting leaves in a line. The advice does not quote the line, which may
 * hold a token. */
static const char *advise(GBytes *text, size_t line)
{
    g_autofree char *whole = g_strndup(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    g_auto(GStrv) lines = g_strsplit(whole, "\n", (int)line + 2);
    if (g_strv_length(lines) > line && lines[line][strspn(lines[line], " ")] == '\t')
        return "; indent with spaces, not tabs";
    if (g_strv_length(lines) > line && g_str_has_prefix(lines[line], "```"))
        return "; take out the Markdown fence";
    return strstr(whole, ":\u00a0") ? "; a colon in the file has a no-break space (U+00A0) after it" : "";
}

static gboolean fail_syntax(const Reader *reader, GBytes *text, const yaml_parser_t *parser, GError **error)
{
    if (parser->error == YAML_READER_ERROR)
        return fail(error, ERR_INVALID, "%s is not UTF-8 text: %s at byte %zu", reader->path, parser->problem,
                    parser->problem_offset);
    return fail_at(reader, parser->problem_mark, error, "not valid YAML: %s%s%s%s", parser->problem,
                   parser->context ? " " : "", parser->context ? parser->context : "",
                   advise(text, parser->problem_mark.line));
}

static gboolean is_null(const yaml_node_t *node)
{
    static const char *const words[] = { "", "~", "null", "Null", "NULL", NULL };
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           g_strv_contains(words, (const char *)node->data.scalar.value);
}

/* Whether the node has no value, or an empty text, list or mapping. */
static gboolean is_blank(const yaml_node_t *node)
{
    if (node->type == YAML_SEQUENCE_NODE)
        return node->data.sequence.items.start == node->data.sequence.items.top;
    if (node->type == YAML_MAPPING_NODE)
        return node->data.mapping.pairs.start == node->data.mapping.pairs.top;
    return is_null(node) || node->data.scalar.length == 0;
}

static const char *read_text(Reader *reader, const yaml_node_t *node, const char *what, GError **error)
{
    if (node->type != YAML_SCALAR_NODE)
        fail_at(reader, node->start_mark, error, "%s must be a single value", what);
    else if (memchr(node->data.scalar.value, 0, node->data.scalar.length))
        fail_at(reader, node->start_mark, error, "%s cannot hold a NUL", what);
    else if ((reader->text_bytes += node->data.scalar.length + 1) > LIMIT_FILE_BYTES)
        fail_at(reader, node->start_mark, error, "aliases expand past the limit of 1MiB");
    else
        return (const char *)node->data.scalar.value;
    return NULL;
}

static gboolean parse_scalar(const Reader *reader, const Field *field, const char *text, void *slot,
                             GError **error)
{
    if (g_str_has_suffix(field->name, "_bytes"))
        return size_parse(text, slot, error);
    if (g_str_has_suffix(field->name, "_ms"))
        return duration_parse(text, slot, error);
    if (g_str_has_suffix(field->name, "_file") || g_str_has_suffix(field->name, "_dir")) {
        g_autofree char *file = g_canonicalize_filename(reader->path, NULL);
        g_autofree char *folder = g_path_get_dirname(file);
        g_autofree char *path = g_canonicalize_filename(text, folder);
        *(char **)slot = arena_strdup(reader->arena, path);
        return TRUE;
    }
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        *(char **)slot = arena_strdup(reader->arena, text);
        return TRUE;
    }
    g_autofree char *shown = text_excerpt(text);
    if (field->type == PROTOBUF_C_TYPE_BOOL) {
        g_autofree char *word = g_ascii_strdown(text, -1);
        *(protobuf_c_boolean *)slot = g_strv_contains((const char *[]){ "true", "yes", "on", NULL }, word);
        return *(protobuf_c_boolean *)slot ||
               g_strv_contains((const char *[]){ "false", "no", "off", NULL }, word) ||
               fail(error, ERR_INVALID, "\"%s\" is neither true nor false", shown);
    }
    if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
        char *end;
        *(double *)slot = g_ascii_strtod(text, &end);
        return (end != text && !*end && isfinite(*(double *)slot)) ||
               fail(error, ERR_INVALID, "\"%s\" is not a number", shown);
    }
    g_assert(field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_UINT64);
    guint64 number = 0, most = field->type == PROTOBUF_C_TYPE_UINT32 ? UINT32_MAX : INT64_MAX;
    if (!g_ascii_string_to_unsigned(text, 10, 0, most, &number, NULL))
        return fail(error, ERR_INVALID, "\"%s\" is not a whole number from 0 to %" G_GUINT64_FORMAT, shown,
                    most);
    if (field->type == PROTOBUF_C_TYPE_UINT32)
        *(uint32_t *)slot = number;
    else
        *(uint64_t *)slot = number;
    return TRUE;
}

static gboolean read_value(Reader *reader, const yaml_node_t *node, const Field *field, const char *what,
                           void *slot, GError **error)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        *(void **)slot = message_new(reader->arena, field->descriptor);
        const Field *list = only_list_of(field->descriptor);
        return list ? read_list(reader, node, list, what, *(void **)slot, error)
                    : read_message(reader, node, what, *(void **)slot, error);
    }
    const char *text = read_text(reader, node, what, error);
    if (!text)
        return FALSE;
    if (parse_scalar(reader, field, text, slot, error) && strictness_check_number(field, text, slot, error))
        return TRUE;
    g_prefix_error(error, "%s: ", what);
    return at_line(reader, node->start_mark, error);
}

static void *append_slot(const Reader *reader, void *message, const Field *field)
{
    return message_grow(reader->arena, G_STRUCT_MEMBER_P(message, field->offset),
                        G_STRUCT_MEMBER_P(message, field->quantifier_offset));
}

static gboolean read_list(Reader *reader, const yaml_node_t *node, const Field *field, const char *what,
                          void *message, GError **error)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return fail_at(reader, node->start_mark, error, "%s must be a list, such as [a, b]", what);
    g_autofree char *of_item = g_strconcat("an item of ", what, NULL);
    for (yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++)
        if (!read_value(reader, yaml_document_get_node(reader->document, *item), field, of_item,
                        append_slot(reader, message, field), error))
            return FALSE;
    return TRUE;
}

typedef struct {
    const char *key;
    yaml_mark_t mark;
    const yaml_node_t *value;
} Pair;

/* Returns the pairs of a mapping. A pair with no key ends the array. */
static Pair *read_pairs(Reader *reader, const yaml_node_t *node, const char *what, GError **error)
{
    if (node->type != YAML_MAPPING_NODE) {
        fail_at(reader, node->start_mark, error, "%s must be a mapping of \"key: value\" pairs", what);
        return NULL;
    }
    const yaml_node_pair_t *source = node->data.mapping.pairs.start;
    size_t count = node->data.mapping.pairs.top - source;
    g_autofree Pair *pairs = g_new0(Pair, count + 1);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++) {
        const yaml_node_t *key = yaml_document_get_node(reader->document, source[i].key);
        pairs[i] = (Pair){ .key = read_text(reader, key, "a key", error),
                           .mark = key->start_mark,
                           .value = yaml_document_get_node(reader->document, source[i].value) };
        if (!pairs[i].key)
            return NULL;
        if (!g_hash_table_add(seen, (char *)pairs[i].key)) {
            g_autofree char *shown = text_excerpt(pairs[i].key);
            fail_at(reader, key->start_mark, error, "the key \"%s\" is given twice", shown);
            return NULL;
        }
    }
    return g_steal_pointer(&pairs);
}

static gboolean read_map(Reader *reader, const yaml_node_t *node, const Field *field, void *message,
                         GError **error)
{
    const MessageType *type = field->descriptor;
    g_autofree Pair *pairs = read_pairs(reader, node, field->name, error);
    for (const Pair *pair = pairs; pair && pair->key; pair++) {
        void *entry = *(void **)append_slot(reader, message, field) = message_new(reader->arena, type);
        g_autofree char *what = text_excerpt(pair->key);
        G_STRUCT_MEMBER(char *, entry, type->fields[0].offset) = arena_strdup(reader->arena, pair->key);
        if (!read_value(reader, pair->value, &type->fields[1], what,
                        G_STRUCT_MEMBER_P(entry, type->fields[1].offset), error))
            return FALSE;
    }
    return pairs != NULL;
}

static gboolean fail_unknown(const Reader *reader, const Pair *pair, const MessageType *type, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (const Field *field = type->fields; field < type->fields + type->n_fields; field++) {
        g_autofree char *key = field_key(field);
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", key);
    }
    g_autofree char *shown = text_excerpt(pair->key);
    return fail_at(reader, pair->mark, error, "unknown key \"%s\"; the keys here are %s", shown, known->str);
}

static gboolean read_field(Reader *reader, const Pair *pair, ProtobufCMessage *message, GError **error)
{
    const Field *field = field_find(message->descriptor, pair->key);
    if (!field)
        return fail_unknown(reader, pair, message->descriptor, error);
    if (is_blank(pair->value) && !strictness_check_blank(message->descriptor, field, error))
        return at_line(reader, pair->mark, error);
    if (is_null(pair->value))
        return TRUE;
    if (field_is_map(field))
        return read_map(reader, pair->value, field, message, error);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return read_list(reader, pair->value, field, pair->key, message, error);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) = field->id;
    return read_value(reader, pair->value, field, pair->key, G_STRUCT_MEMBER_P(message, field->offset),
                      error);
}

static gboolean read_message(Reader *reader, const yaml_node_t *node, const char *what, void *message,
                             GError **error)
{
    g_autofree Pair *pairs = read_pairs(reader, node, what, error);
    for (const Pair *pair = pairs; pair && pair->key; pair++)
        if (!read_field(reader, pair, message, error))
            return FALSE;
    return pairs != NULL;
}

static void start_parser(yaml_parser_t *parser, GBytes *text)
{
    yaml_parser_initialize(parser);
    yaml_parser_set_input_string(parser, g_bytes_get_data(text, NULL), g_bytes_get_size(text));
}

/* libyaml's time grows with the square of the depth and of the number of anchors, and it limits neither. */
static gboolean check_shape(const Reader *reader, GBytes *text, GError **error)
{
    g_auto(yaml_parser_t) parser;
    start_parser(&parser, text);
    for (int depth = 0, anchors = 0;;) {
        g_auto(yaml_event_t) event = { 0 };
        if (!yaml_parser_parse(&parser, &event))
            return fail_syntax(reader, text, &parser, error);
        if (event.type == YAML_STREAM_END_EVENT)
            return TRUE;
        gboolean opens = event.type == YAML_SEQUENCE_START_EVENT || event.type == YAML_MAPPING_START_EVENT;
        depth += opens - (event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT);
        anchors += (opens || event.type == YAML_SCALAR_EVENT) && event.data.scalar.anchor;
        if (depth > LIMIT_DEPTH)
            return fail_at(reader, event.start_mark, error, "nested deeper than the limit of %d",
                           LIMIT_DEPTH);
        if (anchors > LIMIT_ANCHORS)
            return fail_at(reader, event.start_mark, error, "more anchors than the limit of %d",
                           LIMIT_ANCHORS);
    }
}

static gboolean read_documents(Reader *reader, GBytes *text, void *message, GError **error)
{
    g_auto(yaml_parser_t) parser;
    start_parser(&parser, text);
    for (gboolean found = FALSE;;) {
        g_auto(yaml_document_t) document = { 0 };
        if (!yaml_parser_load(&parser, &document))
            return fail_syntax(reader, text, &parser, error);
        const yaml_node_t *root = yaml_document_get_root_node(&document);
        if (!root)
            return found || fail(error, ERR_INVALID, "%s is empty", reader->path);
        if (is_null(root))
            continue;
        if (found)
            return fail_at(reader, root->start_mark, error,
                           "a second document; put each in a file of its own");
        Reader of_document = { .arena = reader->arena, .path = reader->path, .document = &document };
        if (!read_message(&of_document, root, "the file", message, error))
            return FALSE;
        found = TRUE;
    }
}

void *yaml_read(Arena *arena, const MessageType *type, const char *path, GError **error)
{
    Reader reader = { .arena = arena, .path = path };
    void *message = message_new(arena, type);
    g_autoptr(GBytes) text = file_read(path, LIMIT_FILE_BYTES, error);
    return text && check_shape(&reader, text, error) && read_documents(&reader, text, message, error)
               ? message
               : NULL;
}
