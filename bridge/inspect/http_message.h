/* Parses HTTP/1 messages as they stream by. Each message is written anew from its parsed form, so the next
 * server cannot disagree with the bridge on where it ends. No call does any I/O. */
#pragma once
#include <http_parser.h>

#include "common/base/message.h"

typedef struct {
    const char *name, *value;
} Header;

typedef enum {
    HTTP_IN_HEAD,
    HTTP_IN_BODY,
    HTTP_ENDED
} HttpStage;

typedef struct {
    HttpStage stage;
    /* These are set once the head has been read. */
    const char *method;
    const char *target; /* In a response, the reason phrase. */
    unsigned status;
    GArray *headers;
    gboolean is_chunked, is_upgrade, keeps_alive;
    /* The body read so far, without its framing. The caller empties it as it consumes the bytes. */
    GString *body;
    GArray *trailers;
    /* The caller sets this before it reads the response to a HEAD request. */
    gboolean has_no_body;

    http_parser parser;
    GStringChunk *texts;
    GString *line, *name, *value;
    gboolean in_value;
    const char *problem;
} HttpMessage;

void http_message_init(HttpMessage *message, enum http_parser_type type);
/* Prepares to parse the next message on the same connection. */
void http_message_reset(HttpMessage *message);
void http_message_clear(HttpMessage *message);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpMessage, http_message_clear)

/* Consumes bytes from the front of `input`, until it is empty or the stage changes. An empty `input` means
 * the end of the stream. Fails with ERR_INVALID for a malformed or ambiguous message. */
gboolean http_message_feed(HttpMessage *message, Binary *input, GError **error);

/* Returns the first value of a header, or NULL. Names are compared without regard to case. */
const char *http_message_header(const HttpMessage *message, const char *name);
/* Returns whether `word` is an item in the list that the header holds. */
gboolean http_message_header_lists(const HttpMessage *message, const char *name, const char *word);
void http_message_remove_header(HttpMessage *message, const char *name);
/* Replaces all headers of that name by one. It does not copy the strings, which must outlive the message. */
void http_message_set_header(HttpMessage *message, const char *name, const char *value);

void http_message_write_head(const HttpMessage *message, GString *out);
/* Appends a part of the body, with chunk framing if the message is chunked. */
void http_message_write_body(const HttpMessage *message, Binary part, GString *out);
void http_message_write_end(const HttpMessage *message, GString *out);
