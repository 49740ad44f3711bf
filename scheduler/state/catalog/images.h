/* A tenant's images, by name. Calls that take an error yield. */
#pragma once
#include "scheduler/state/context.h"

/* For "host", one with no id. Unless `txn` is NULL, it lands only while the name stands for this image, which
 * keeps that from the collector. */
Stored__ImageRef *image_find(const SchedulerContext *context, const char *tenant, const char *name, Txn *txn,
                             Arena *arena, GError **error);
gboolean image_delete(const SchedulerContext *context, const char *tenant, const char *name, GError **error);
gboolean image_check_own_name(const char *name, GError **error);

/* Both take NULL for "host". */
char *image_name(const Stored__ImageRef *image);
char *image_digest(const Stored__ImageRef *image);
