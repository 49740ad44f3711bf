#include "nodeagent/host/image.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/process.h"
#include "nodeagent/wire/launch.h"

/* What programs in /usr cannot do without, and the links into it. None of it is secret. */
#define BORROWED                                                                                             \
    "/etc/{alternatives,debian_version,fonts,ld.so.cache,mime.types,os-release,protocols,services,"          \
    "ssl/certs,ssl/openssl.cnf}"

static const char *const folders[] = { "dev",        "etc/ssl", "home",    "mnt",      "opt",
                                       "opt/runner", "proc",    "root",    "run",      "srv",
                                       "sys",        "tmp",     "usr",     "var",      "var/cache",
                                       "var/lib",    "var/log", "var/tmp", "workspace" };
static const char *const links[][2] = {
    { "bin", "usr/bin" },     { "sbin", "usr/sbin" },  { "lib", "usr/lib" },
    { "lib64", "usr/lib64" }, { "var/run", "../run" }, { "etc/mtab", "../proc/self/mounts" },
};
static const char *const files[][2] = {
    { "etc/passwd",
      "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n" },
    { "etc/group", "root:x:0:\nnogroup:x:65534:\n" },
    { "etc/hostname", SANDBOX_HOSTNAME "\n" },
    { "etc/hosts", "127.0.0.1 localhost " SANDBOX_HOSTNAME "\n::1 localhost\n" },
    { "etc/resolv.conf", "nameserver 240.0.0.1\n" }, /* The bridge. */
    { "etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n" },
};

static gboolean borrow_from_host(const char *path, GError **error)
{
    glob_t found = { 0 };
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "cp", "--archive", "--parents", "--target-directory", path, NULL);
    gboolean any = glob(BORROWED, GLOB_BRACE, NULL, &found) == 0;
    if (any)
        g_strv_builder_addv(builder, (const char **)found.gl_pathv);
    globfree(&found);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    return !any || process_run((const char *const *)argv, NULL, 0, error);
}

gboolean image_build_host(const char *path, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!tree_remove(path, error))
        return FALSE;
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        const char *folder = arena_printf(arena, "%s/%s", path, folders[i]);
        if (!folder_make(folder, 0755, error))
            return FALSE;
        if (g_str_has_suffix(folder, "/tmp") && chmod(folder, 01777) < 0)
            return fail_errno(error, "open up %s", folder);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        if (symlink(links[i][1], arena_printf(arena, "%s/%s", path, links[i][0])) < 0)
            return fail_errno(error, "make %s/%s", path, links[i][0]);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        if (!file_replace_quickly(arena_printf(arena, "%s/%s", path, files[i][0]),
                                  binary_from_string(files[i][1]), 0644, error))
            return FALSE;
    const char *roots = arena_printf(arena, "%s" SYSTEM_ROOTS, path);
    return borrow_from_host(path, error) &&
           folder_make(arena_printf(arena, "%s/etc/ssl/certs", path), 0755, error) &&
           tree_remove(roots, error) &&
           (symlink(SANDBOX_TRUST "/" TRUST_BUNDLE, roots) == 0 || fail_errno(error, "make %s", roots));
}
