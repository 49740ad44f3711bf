/* HTTP/1 messages as they stream. Each is taken apart and written anew, so that the next server cannot see
 * its end anywhere but where the bridge did. Pure. */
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
    /* From the end of the head. */
    const char *method;
    const char *target; /* Or a response's reason. */
    unsigned status;
    GArray *headers;
    gboolean is_chunked, is_upgrade, keeps_alive;
    /* What has been read of the body, without its framing. Whoever uses it empties it. */
    GString *body;
    GArray *trailers;
    /* Set before a response is read, if it answers HEAD. */
    gboolean has_no_body;

    http_parser parser;
    GStringChunk *texts;
    GString *line, *name, *value;
    gboolean in_value;
    const char *problem;
} HttpMessage;

void http_init(HttpMessage *message, enum http_parser_type type);
/* Makes it ready for the next message. */
void http_reset(HttpMessage *message);
void http_clear(HttpMessage *message);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpMessage, http_clear)

/* Takes bytes from the front of `input`, until it is empty or the stage changes. No bytes mean the end of the
 * stream. ERR_INVALID for anything malformed or ambiguous. */
gboolean http_feed(HttpMessage *message, Binary *input, GError **error);

/* The first value, or NULL. Names are compared without case. */
const char *http_header(const HttpMessage *message, const char *name);
/* Whether a header lists that word among others. */
gboolean http_lists(const HttpMessage *message, const char *name, const char *word);
void http_remove_header(HttpMessage *message, const char *name);
/* In the place of all of that name. It keeps both strings, and copies neither. */
void http_set_header(HttpMessage *message, const char *name, const char *value);

void http_write_head(const HttpMessage *message, GString *out);
/* Frames a part of the body. */
void http_write_body(const HttpMessage *message, Binary part, GString *out);
void http_write_end(const HttpMessage *message, GString *out);
