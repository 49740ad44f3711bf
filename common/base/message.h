/* Protobuf messages, in arenas. A `void *` here is a pointer to any generated message. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "common/base/arena.h"
#include "common/base/error.h"

typedef ProtobufCMessageDescriptor MessageType;
typedef ProtobufCBinaryData Binary;

/* The format version of every record and object that this release writes, and the newest that it reads. */
#define FORMAT_VERSION 1

void *message_new(Arena *arena, const MessageType *type);
void *message_clone(Arena *arena, const void *message);
GBytes *message_encode(const void *message);
/* By their encodings. The first may be NULL. */
gboolean message_differs(const void *before, const void *after);

/* ERR_INVALID if the data is malformed, or a string in it has a NUL or is not UTF-8. */
void *message_decode(Arena *arena, const MessageType *type, const void *data, size_t size, GError **error);

/* For a stored record, whose field 1 is its version: ERR_DAMAGED if it is malformed, ERR_PRECONDITION if a
 * newer release wrote it. */
void *record_decode(Arena *arena, const MessageType *type, const void *data, size_t size, GError **error);

/* Appends to a repeated field of pointers. The field must be empty, or have been built by this macro. */
#define message_append(arena, message, field, item)                                                          \
    (*(typeof((message)->field))message_grow(arena, &(message)->field, &(message)->n_##field) = (item))
void *message_grow(Arena *arena, void *field, size_t *count);

/* What a field of strings or of messages holds: all of a list, or else one, or none if it is not set. */
void *const *message_values(const void *message, const ProtobufCFieldDescriptor *field, size_t *count);

/* For a message that carries one of several others, each type in a field of its own. Both borrow. */
void envelope_put(void *envelope, const void *message);
/* NULL unless it has one of that type. */
void *envelope_get(const void *envelope, const MessageType *type);

/* Both borrow. */
Binary binary_from_bytes(GBytes *bytes);
Binary binary_from_string(const char *text);
/* A copy. */
Binary binary_keep(Arena *arena, GBytes *bytes);

/* "RUNNER_STATE_RUNNING" of RunnerState is "running". "unknown" for a value from a newer release. */
const char *enum_word(const ProtobufCEnumDescriptor *type, int value);
/* Returns -1 if no value has that word. */
int enum_from_word(const ProtobufCEnumDescriptor *type, const char *word);
