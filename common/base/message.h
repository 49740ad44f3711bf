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
/* Compares two messages by their encodings. `before` may be NULL. */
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

/* Returns the values of a string or message field: every item of a list, the single value, or none if the
 * field is not set. */
void *const *message_values(const void *message, const ProtobufCFieldDescriptor *field, size_t *count);

/* An envelope is a message that carries one of several others, with a field for each type. This sets the
 * right field, and does not copy the message. */
void envelope_put(void *envelope, const void *message);
/* Returns the envelope's message of that type without copying it, or NULL if the envelope has none. */
void *envelope_get(const void *envelope, const MessageType *type);

/* Both point to the data, and do not copy it. */
Binary binary_from_bytes(GBytes *bytes);
Binary binary_from_string(const char *text);
/* Copies the data into the arena. */
Binary binary_keep(Arena *arena, GBytes *bytes);

/* Returns the short name of a value, such as "running" for RUNNER_STATE_RUNNING. A value from a newer release
 * is "unknown". */
const char *enum_word(const ProtobufCEnumDescriptor *type, int value);
/* Returns -1 if no value has that word. */
int enum_from_word(const ProtobufCEnumDescriptor *type, const char *word);
