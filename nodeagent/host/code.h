/* The node's cache of unpacked code bundles. A bundle's name starts with the digest of its archive. */
#pragma once
#include "common/store/object.h"

gboolean code_is_bundle(const char *name);
char *code_path(const char *cache, const char *tenant, const char *bundle);
/* Yields. Makes sure that the bundle is at that path, whole and durable. */
gboolean code_fetch(const char *cache, const Vault *vault, const char *bundle, GError **error);
