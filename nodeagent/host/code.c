#include "nodeagent/host/code.h"

#include "common/base/file.h"
#include "common/bundle/bundle.h"
#include "common/loop/sync.h"
#include "common/store/layout.h"
#include "nodeagent/host/pooled.h"
#include "proto/limits.h"

#define DIGEST_LENGTH 64
/* No bundle's folder has a name without a dot. */
#define DRAFT "draft"

typedef struct {
    Binary archive;
    const char *bundle, *draft, *path;
} Unpacking;

gboolean code_is_bundle(const char *name)
{
    return strlen(name) >= DIGEST_LENGTH && !name[strspn(name, "0123456789abcdef-")];
}

char *code_path(const char *cache, const char *tenant, const char *bundle)
{
    return g_strdup_printf("%s/%s.%.*s", cache, tenant, DIGEST_LENGTH, bundle);
}

static gboolean unpack(void *arg, GError **error)
{
    const Unpacking *job = arg;
    g_autofree char *digest = digest_hex(job->archive);
    if (!g_str_has_prefix(job->bundle, digest))
        return fail(error, ERR_DAMAGED, "its content has the digest %s", digest);
    return tree_remove(job->draft, error) && folder_make(job->draft, 0755, error) &&
           bundle_unpack(job->archive, job->draft, error) && tree_install(job->draft, job->path, error);
}

gboolean code_fetch(const char *cache, const Vault *vault, const char *bundle, GError **error)
{
    static Lock fetching;
    g_autofree char *path = code_path(cache, vault->tenant, bundle);
    if (pooled_exists(path))
        return TRUE;
    g_autoptr(Held) held = lock_take(&fetching);
    if (pooled_exists(path))
        return TRUE;
    g_autofree char *object = layout_code(vault->tenant, bundle),
                    *draft = g_build_filename(cache, DRAFT, NULL);
    g_autoptr(GBytes) archive = object_get(vault, "code", object, LIMIT_BUNDLE_BYTES, error);
    return (archive && loop_offload(unpack,
                                    &(Unpacking){ .archive = binary_from_bytes(archive),
                                                  .bundle = bundle,
                                                  .draft = draft,
                                                  .path = path },
                                    error)) ||
           fail_in(error, "fetch the code: ");
}
