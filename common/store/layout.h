/* Where things are in the store. The results are to be freed. */
#pragma once
#include <glib.h>

static inline char *layout_code(const char *tenant, const char *digest)
{
    return g_strdup_printf("%s/code/%s", tenant, digest);
}

static inline char *layout_disks(const char *tenant, const char *runner_id)
{
    return g_strdup_printf("%s/disks/%s/", tenant, runner_id);
}

static inline char *layout_logs(const char *tenant, const char *runner_id)
{
    return g_strdup_printf("%s/logs/%s/", tenant, runner_id);
}

static inline char *layout_audit(const char *tenant)
{
    return g_strdup_printf("%s/audit/", tenant);
}
