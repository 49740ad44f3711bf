/* Turns an image in any of the common formats into one file tree and its settings. Calls yield. */
#pragma once
#include "cli/importer/tree.h"
#include "torpor/v1/images.pb-c.h"

typedef struct {
    const char *platform; /* OS/ARCHITECTURE, optionally followed by /VARIANT. */
    /* These are used only for a registry. Each string may be empty. */
    const char *username, *password, *ca_file;
    gboolean plain_http;
    void (*report)(size_t layer, size_t layer_count);
} ImportOptions;

/* Returns the platform of this machine, such as "linux/amd64". */
const char *importer_own_platform(void);
/* Loads an image, and fills in `settings` with strings from the arena. */
Tree *importer_load(const char *source, const ImportOptions *options, Api__ImageSettings *settings,
                    Arena *arena, GError **error);
