/* The node's cache of unpacked code bundles. */
#pragma once
#include "common/store/object.h"

char *code_path(const char *cache, const char *tenant, const char *digest);
/* Yields. Makes sure that the bundle is at that path, whole and durable. */
gboolean code_fetch(const char *cache, const Vault *vault, const char *digest, GError **error);
