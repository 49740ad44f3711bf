#include "common/store/xml.h"

typedef struct {
    XmlFunc func;
    void *context;
} Reading;

static void on_text(GMarkupParseContext *parser, const char *text, gsize length, void *arg, GError **error)
{
    const Reading *reading = arg;
    const GSList *open = g_markup_parse_context_get_element_stack(parser);
    g_autofree char *ended = g_strndup(text, length);
    if (open && open->next)
        reading->func(reading->context, open->next->data, open->data, ended);
}

gboolean xml_read(GBytes *document, XmlFunc func, void *context, GError **error)
{
    static const GMarkupParser handlers = { .text = on_text };
    Reading reading = { .func = func, .context = context };
    Binary text = binary_from_bytes(document);
    g_autoptr(GMarkupParseContext) parser = g_markup_parse_context_new(&handlers, 0, &reading, NULL);
    return g_markup_parse_context_parse(parser, text.len ? (const char *)text.data : "", (gssize)text.len,
                                        error) &&
           g_markup_parse_context_end_parse(parser, error);
}

typedef struct {
    const char *element;
    Arena *arena;
    char *found;
} Search;

static void keep_first(void *arg, const char *parent, const char *element, const char *text)
{
    Search *search = arg;
    if (!*search->found && g_str_equal(element, search->element))
        search->found = arena_strdup(search->arena, text);
}

char *xml_find(GBytes *document, const char *element, Arena *arena)
{
    Search search = { .element = element, .arena = arena, .found = "" };
    g_autoptr(GError) ignored = NULL;
    xml_read(document, keep_first, &search, &ignored);
    return search.found;
}
