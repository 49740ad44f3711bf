/* The node's cache of unpacked code bundles. A bundle's name starts with the digest of its archive. */
#pragma once
#include "common/store/object.h"

gboolean code_is_bundle(const char *name);
char *code_path(const char *cache, const char *tenant, const char *bundle);
/* Yields. Makes sure that the bundle is at that path, whole and durable. */
gboolean code_fetch(const char *cache, const Vault *vault, const char *bundle, GError **error);

/* Yields. Removes the bundles that have been unused at every call for `keep_ms`. `mark` adds the paths of
 * those in use to a set, and never yields. */
typedef void (*CodeMarkFunc)(void *arg, GHashTable *paths);
gboolean code_collect(const char *cache, CodeMarkFunc mark, void *arg, int64_t keep_ms, GError **error);
