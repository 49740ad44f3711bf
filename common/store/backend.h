/* What a kind of store provides. Keys have been checked, and the caller adds the key to errors. */
#pragma once
#include "common/store/store.h"

typedef struct {
    size_t offset, length;
    gboolean whole; /* If set, the whole object is read, and `length` is the limit of its size. */
} StoreRange;

struct Store {
    gboolean (*put)(Store *store, const char *key, Binary data, GError **error);
    GBytes *(*get)(Store *store, const char *key, StoreRange range, GError **error);
    gboolean (*remove)(Store *store, const char *key, GError **error);
    /* Appends StoreItems: the objects, or else the folders. */
    gboolean (*list)(Store *store, const char *prefix, gboolean folders, GArray *items, GError **error);
    void (*free)(Store *store);
    /* NULL for a store that has no end. */
    gboolean (*check_room)(Store *store, size_t bytes, GError **error);
};

Store *folder_store_open(const char *path, GError **error);
Store *s3_store_open(const char *url, GError **error);
