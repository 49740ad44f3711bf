#include <yaml.h>

#include "common/base/file.h"
#include "common/config/field.h"
#include "common/config/yaml.h"
#include "proto/limits.h"

#define KEY_LETTERS G_CSET_a_2_z G_CSET_DIGITS "_"

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_document_t, yaml_document_delete)

/* How far a key's path leads into a document. */
typedef struct {
    yaml_document_t *document;
    const yaml_node_t *node; /* NULL once the path has left the document. */
    size_t line;             /* The line of the last part of the path that the document has, or zero. */
} Trace;

static const char *text_of(const yaml_node_t *node)
{
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : "";
}

static void enter_key(Trace *trace, const char *key)
{
    const yaml_node_t *mapping = g_steal_pointer(&trace->node);
    if (!mapping || mapping->type != YAML_MAPPING_NODE)
        return;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *own = yaml_document_get_node(trace->document, pair->key);
        if (g_str_equal(text_of(own), key))
            *trace = (Trace){ .document = trace->document,
                              .node = yaml_document_get_node(trace->document, pair->value),
                              .line = own->start_mark.line + 1 };
    }
}

static size_t count_items(const yaml_node_t *node)
{
    return node && node->type == YAML_SEQUENCE_NODE
               ? node->data.sequence.items.top - node->data.sequence.items.start
               : 0;
}

static void enter_item(Trace *trace, size_t index)
{
    const yaml_node_t *list = g_steal_pointer(&trace->node);
    if (index >= count_items(list))
        return;
    trace->node = yaml_document_get_node(trace->document, list->data.sequence.items.start[index]);
    trace->line = trace->node->start_mark.line + 1;
}

static void enter_quoted_item(Trace *trace, const char *message)
{
    for (size_t i = 0; i < count_items(trace->node); i++) {
        Trace item = *trace;
        enter_item(&item, i);
        g_autofree char *quoted = g_strdup_printf("\"%s\"", text_of(item.node));
        if (strstr(message, quoted))
            *trace = item;
    }
}

/* FALSE if the message does not begin with the path of a key. */
static gboolean follow(Trace *trace, const MessageType *type, const char *message)
{
    for (const char *at = message; type; at++) {
        g_autofree char *key = g_strndup(at, strspn(at, KEY_LETTERS));
        const Field *field = field_find(type, key);
        if (!field)
            return FALSE;
        enter_key(trace, key);
        at += strlen(key);
        if (*at == '[') {
            char *end;
            enter_item(trace, g_ascii_strtoull(at + 1, &end, 10));
            at = end + (*end == ']');
        }
        if (*at != '.') {
            enter_quoted_item(trace, at);
            return *at == ' ' || *at == ':';
        }
        type = field->type == PROTOBUF_C_TYPE_MESSAGE ? field->descriptor : NULL;
    }
    return FALSE;
}

/* Leaves the document empty if the file cannot be read again. */
static void load_document(const char *path, yaml_document_t *document)
{
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) text =
        g_file_test(path, G_FILE_TEST_IS_REGULAR) ? file_read(path, MIB, &ignored) : NULL;
    if (!text)
        return;
    g_auto(yaml_parser_t) parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    yaml_parser_load(&parser, document);
}

gboolean yaml_blame(const MessageType *type, const char *path, GError **error)
{
    g_auto(yaml_document_t) document = { 0 };
    load_document(path, &document);
    Trace trace = { .document = &document, .node = yaml_document_get_root_node(&document) };
    if (!follow(&trace, type, (*error)->message))
        return FALSE;
    return trace.line ? fail_in(error, "%s, line %zu: ", path, trace.line) : fail_in(error, "%s: ", path);
}
