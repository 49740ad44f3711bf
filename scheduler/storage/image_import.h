/* Imports an image: checks its archive, stores the archive in parts, and gives it its name. All calls yield.
 */
#pragma once
#include "scheduler/state/context.h"

/* Sets *data to the next bytes, which last until the next call, and *is_last. */
typedef gboolean (*ImageDataFunc)(void *arg, Binary *data, gboolean *is_last, GError **error);

/* `image` must have its name, source and settings. The call fills in the rest. */
gboolean image_import(SchedulerContext *context, const char *tenant, Api__Image *image, ImageDataFunc next,
                      void *arg, Arena *arena, GError **error);
