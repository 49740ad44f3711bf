/* The object store. A key is made of [A-Za-z0-9._/-]; what is put under it is never changed. Calls yield. */
#pragma once
#include "common/base/message.h"

typedef struct Store Store;

/* `url` is s3://BUCKET/PREFIX, or an absolute path or file: URL of a folder. Nothing is contacted yet, and
 * the environment is read now and never again. */
Store *store_open(const char *url, GError **error);
void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)

/* Whether a variable of the environment is for the store. Those may hold secrets. */
#define store_is_variable(name) g_str_has_prefix(name, "AWS_")

/* When this succeeds, the object is complete and durable. After an error the object may or may not exist. */
gboolean store_put(Store *store, const char *key, Binary data, GError **error);
/* For large writes that can be refused. ERR_EXHAUSTED if that many bytes would take a folder's file system
 * near the default `disk_floor` of a node that shares it. */
gboolean store_check_room(Store *store, size_t bytes, GError **error);
/* ERR_NOT_FOUND if the store is there and the object is not; ERR_DAMAGED if it is too long, or too short. */
GBytes *store_get(Store *store, const char *key, size_t limit_bytes, GError **error);
GBytes *store_get_range(Store *store, const char *key, size_t offset, size_t length, GError **error);
/* A missing object is no error. */
gboolean store_delete(Store *store, const char *key, GError **error);

typedef struct {
    char *key;
    uint64_t size_bytes;
} StoreItem;

/* Returns a StoreItem for each object under a prefix that ends in a slash, in no order. */
GArray *store_list(Store *store, const char *prefix, GError **error);
/* Returns a StoreItem for each folder directly under the prefix that has objects. Each key ends in a slash,
 * and has no size. */
GArray *store_list_folders(Store *store, const char *prefix, GError **error);
/* Deletes an array of StoreItem, several at a time. */
gboolean store_delete_items(Store *store, const GArray *items, GError **error);
