/* The keys of objects in the store. The caller frees each result. */
#pragma once
#include <glib.h>

/* With an empty bundle, returns the folder of all bundles. */
static inline char *layout_code(const char *tenant, const char *bundle)
{
    return g_strdup_printf("%s/code/%s", tenant, bundle);
}

/* Returns the folder of an image or of a template's seed. With an empty id, returns the folder of all
 * images. */
static inline char *layout_image(const char *tenant, const char *id)
{
    return g_strdup_printf("%s/images/%s%s", tenant, id, *id ? "/" : "");
}

#define LAYOUT_MANIFEST "manifest"

/* A family is a runner and all its forks. `area` is one of these two. */
#define LAYOUT_DISKS "disks"
#define LAYOUT_LOGS "logs"

static inline char *layout_family(const char *tenant, const char *area, const char *family)
{
    return g_strdup_printf("%s/%s/%s%s", tenant, area, family, *family ? "/" : "");
}

static inline char *layout_upload(const char *tenant, const char *family, const char *runner_id,
                                  guint64 upload)
{
    return g_strdup_printf("%s/" LAYOUT_DISKS "/%s/%s-%" G_GUINT64_FORMAT "/", tenant, family, runner_id,
                           upload);
}

static inline char *layout_log(const char *tenant, const char *family, const char *runner_id)
{
    return g_strdup_printf("%s/" LAYOUT_LOGS "/%s/%s/", tenant, family, runner_id);
}

static inline char *layout_audit(const char *tenant)
{
    return g_strdup_printf("%s/audit/", tenant);
}
