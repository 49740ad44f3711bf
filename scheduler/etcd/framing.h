/* How gRPC puts messages into the body of an HTTP/2 stream, and its status into the trailers. Nothing here
 * does any I/O. */
#pragma once
#include "common/base/message.h"
#include "proto/limits.h"

/* A message follows one byte that says whether it is compressed, and four that give its length. */
#define FRAMING_PREFIX_BYTES 5
#define FRAMING_LIMIT_BYTES ((size_t)(128 * MIB))

/* Returns the encoded message with its prefix. */
Binary framing_encode(const void *message, Arena *arena);
/* Points *message at the first message in `body`, and returns how many bytes of `body` it takes up. Returns
 * zero if that message is not complete yet, or after an error. */
size_t framing_parse(Binary body, Binary *message, GError **error);
/* Turns the values of grpc-status and grpc-message, either of which may be NULL, into an error. */
gboolean framing_check_status(const char *status, const char *message, GError **error);
