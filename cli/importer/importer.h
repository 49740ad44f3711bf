/* Turns an image, in any of the forms that people have, into one tree and its settings. Calls yield. */
#pragma once
#include "cli/importer/tree.h"
#include "torpor/v1/images.pb-c.h"

typedef struct {
    const char *platform; /* OS/ARCHITECTURE, and maybe /VARIANT. */
    /* For a registry. Each may be empty. */
    const char *username, *password, *ca_file;
    gboolean plain_http;
    void (*report)(size_t layer, size_t layer_count);
} ImportOptions;

/* This machine's. */
const char *importer_own_platform(void);
/* The settings' content is in the arena. */
Tree *importer_load(const char *source, const ImportOptions *options, Api__ImageSettings *settings,
                    Arena *arena, GError **error);
