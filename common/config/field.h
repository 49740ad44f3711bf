/* What the reader and the writer agree on about a field. */
#pragma once
#include "common/base/message.h"

typedef ProtobufCFieldDescriptor Field;

char *field_key(const Field *field);
/* By its key, or NULL. */
const Field *field_find(const MessageType *type, const char *key);
gboolean field_is_map(const Field *field);
/* A message that has nothing but a list is written as that. Returns the list's field, or NULL. */
const Field *only_list_of(const MessageType *type);
