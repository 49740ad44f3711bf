/* Facts about a protobuf field that the YAML reader and the YAML writer both need. */
#pragma once
#include "common/base/message.h"

typedef ProtobufCFieldDescriptor Field;

char *field_key(const Field *field);
/* Returns the field with that YAML key, or NULL. */
const Field *field_find(const MessageType *type, const char *key);
gboolean field_is_map(const Field *field);
/* A message whose only field is a list is written as that list. Returns the field of such a list, or NULL. */
const Field *only_list_of(const MessageType *type);
