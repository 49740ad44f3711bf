/* A tenant's images, by name. Calls that take an error yield. */
#pragma once
#include "scheduler/state/context.h"

/* Finds an image by name. For "host" the result has no id. Unless `txn` is NULL, it commits only while the
 * name stands for this image, which keeps the image from the garbage collector. */
Stored__ImageRef *image_find(const SchedulerContext *context, const char *tenant, const char *name, Txn *txn,
                             Arena *arena, GError **error);
gboolean image_delete(const SchedulerContext *context, const char *tenant, const char *name, GError **error);
gboolean image_check_own_name(const char *name, GError **error);

/* The image's name. `image` is NULL for "host". */
char *image_name(const Stored__ImageRef *image);
/* The image's digest. `image` is NULL for "host". */
char *image_digest(const Stored__ImageRef *image);
