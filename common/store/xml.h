/* The XML that S3 and STS answer with. */
#pragma once
#include "common/base/message.h"

/* Calls `func`, in the document's order, for the text in each element. */
typedef void (*XmlFunc)(void *context, const char *parent, const char *element, const char *text);
gboolean xml_read(GBytes *document, XmlFunc func, void *context, GError **error);

/* The text of the first such element. Empty if there is none, or the document is not XML. */
char *xml_find(GBytes *document, const char *element, Arena *arena);
