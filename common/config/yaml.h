/* Messages as YAML, for config files and templates. A key is a field's name. A field that ends in _bytes or
 * _ms is written without that ending, and with a unit. One that ends in _file or _dir is a path, which may be
 * relative to the file's folder. */
#pragma once
#include "common/base/message.h"

/* Errors give the file and the line. A zero or an empty value that would be taken for "not set" is refused:
 * see strictness.h. */
void *yaml_read(Arena *arena, const MessageType *type, const char *path, GError **error);
/* Leaves out the fields that are not set. */
char *yaml_format(const void *message);

/* Fails unless each of the keys has a text or a list that is not empty. They are separated by spaces, and a
 * dot leads into a mapping: "listen tls.ca_file". */
gboolean yaml_require(const void *message, const char *keys, GError **error);

/* Adds the file and the line to an error whose message begins with the path of a key and then a space or a
 * colon, as in "peers[1].name is taken". If the file lacks the key, the line is that of its parent. For a
 * list, it is the line of the item that the message quotes. Always returns FALSE. */
gboolean yaml_blame(const MessageType *type, const char *path, GError **error);
