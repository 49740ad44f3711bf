#include "nodeagent/host/image.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/process.h"
#include "nodeagent/wire/launch.h"
#include "proto/limits.h"

#define OWN_ROOTS "roots.pem"
#define LIMIT_ROOTS_BYTES (16 * MIB)

/* What programs in /usr cannot do without, and the links into it. None of it is secret. */
#define BORROWED                                                                                             \
    "/etc/{alternatives,chromium.d/"                                                                         \
    "README,debian_version,fonts,ld.so.cache,mime.types,os-release,protocols,services,"                      \
    "ssl/certs,ssl/openssl.cnf}"

static const char *const folders[] = {
    "dev",  "etc/chromium.d", "etc/ssl", "home",    "mnt",     "opt",      "opt/runner",
    "proc", "root",           "run",     "srv",     "sys",     "tmp",      "usr",
    "var",  "var/cache",      "var/lib", "var/log", "var/tmp", "workspace"
};
static const char *const links[][2] = {
    { "bin", "usr/bin" },     { "sbin", "usr/sbin" },  { "lib", "usr/lib" },
    { "lib64", "usr/lib64" }, { "var/run", "../run" }, { "etc/mtab", "../proc/self/mounts" },
};
static const char *const files[][2] = {
    { "etc/passwd",
      "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n" },
    { "etc/group", "root:x:0:\nnogroup:x:65534:\n" },
    { "etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n" },
};

/* These are in /etc of every image. */
static const char *const settings[][2] = {
    { "hostname", SANDBOX_HOSTNAME "\n" },
    { "hosts", "127.0.0.1 localhost " SANDBOX_HOSTNAME "\n::1 localhost\n" },
    { "resolv.conf", "nameserver 240.0.0.1\n" }, /* The bridge. */
};

char *image_path(const char *images_dir, const Stored__Assignment *assignment)
{
    return assignment->image
               ? g_strdup_printf("%s/%s.%s", images_dir, assignment->tenant, assignment->image->digest)
               : g_build_filename(images_dir, HOST_IMAGE, NULL);
}

/* ---- Any image. Its links are followed as they would be in a sandbox. */

static int open_inside(int root, const char *path, int flags)
{
    struct open_how how = { flags | O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
    int fd = -1;
    for (int attempt = 0; attempt < 100 &&
                          (fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how)) < 0 &&
                          errno == EAGAIN;)
        attempt++; /* Any mount or rename on the host makes it doubt a "..". */
    return fd;
}

static int make_inside(int root, const char *parent, const char *name, mode_t mode)
{
    g_autofree char *path = g_build_filename(parent, name, NULL);
    auto_fd folder = open_inside(root, parent, O_PATH | O_DIRECTORY);
    if (mkdirat(folder, name, mode) == 0 && fchmodat(folder, name, mode, 0) < 0)
        return -1;
    return open_inside(root, path, O_PATH | O_DIRECTORY);
}

static gboolean write_settings(int root, GError **error)
{
    auto_fd etc = make_inside(root, "/", "etc", 0755);
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        unlinkat(etc, settings[i][0], 0);
        auto_fd file =
            etc < 0 ? -1 : openat(etc, settings[i][0], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (file < 0 || !fd_write_all(file, settings[i][1], strlen(settings[i][1])))
            return fail_errno(error, "write the image's /etc/%s", settings[i][0]);
    }
    return TRUE;
}

/* Debian's place for them, or else Red Hat's. */
static gboolean save_own_roots(int root, const char *path, GError **error)
{
    g_autofree char *saved = g_build_filename(path, OWN_ROOTS, NULL);
    auto_fd file = open_inside(root, SYSTEM_ROOTS, O_RDONLY | O_NONBLOCK);
    if (file < 0)
        file = open_inside(root, "/etc/pki/tls/certs/ca-bundle.crt", O_RDONLY | O_NONBLOCK);
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) roots =
        file >= 0 ? fd_read_to_end(file, SYSTEM_ROOTS, LIMIT_ROOTS_BYTES, &ignored) : NULL;
    return file_replace_quickly(saved, roots ? binary_from_bytes(roots) : binary_from_string(""), 0644,
                                error);
}

/* The disk's would hide it, so it goes onto each new disk. */
static gboolean move_workspace(const char *path, GError **error)
{
    g_autofree char *own = g_build_filename(path, IMAGE_ROOT, DISK_WORKSPACE, NULL),
                    *content = g_build_filename(path, IMAGE_BLANKS, BLANK_CONTENT, NULL),
                    *moved = g_build_filename(content, DISK_WORKSPACE, NULL);
    g_autoptr(GError) ignored = NULL;
    g_auto(GStrv) names = g_file_test(own, G_FILE_TEST_IS_SYMLINK) ? NULL : folder_list(own, &ignored);
    return !names || !*names ||
           (folder_make(content, 0755, error) &&
            (rename(own, moved) == 0 || fail_errno(error, "move %s", own)));
}

/* A launch would otherwise make them on the runner's disk, which may be full. */
static void make_mount_points(int root)
{
    static const char *const points[][2] = {
        { "/", "dev" }, { "/", "opt" }, { "/opt", "runner" },    { "/", "proc" },
        { "/", "run" }, { "/", "sys" }, { "/", DISK_WORKSPACE },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(points); i++) {
        auto_fd point = make_inside(root, points[i][0], points[i][1], 0755);
    }
}

gboolean image_prepare_rootfs(const char *path, GError **error)
{
    g_autofree char *top = g_build_filename(path, IMAGE_ROOT, NULL),
                    *name = g_path_get_basename(SYSTEM_ROOTS);
    auto_fd root = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (!write_settings(root, error) || !save_own_roots(root, path, error) || !move_workspace(path, error))
        return FALSE;
    /* An image that has something else in these places keeps that. */
    make_mount_points(root);
    auto_fd tmp = make_inside(root, "/", "tmp", 01777);
    auto_fd home = make_inside(root, "/", "root", 0700);
    auto_fd ssl = make_inside(root, "/etc", "ssl", 0755);
    auto_fd certificates = make_inside(root, "/etc/ssl", "certs", 0755);
    return certificates < 0 || (unlinkat(certificates, name, 0) < 0 && errno != ENOENT) ||
           symlinkat(SANDBOX_TRUST "/" TRUST_BUNDLE, certificates, name) == 0 ||
           fail_errno(error, "write the image's " SYSTEM_ROOTS);
}

static int64_t change_time_ns(const char *path)
{
    struct stat status = { 0 };
    stat(path, &status);
    return status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
}

gboolean image_update_trust(const char *path, const char *trust_dir, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *bundle = arena_printf(arena, "%s/" IMAGE_TRUST "/" TRUST_BUNDLE, path),
               *of_node = arena_printf(arena, "%s/" TRUST_BUNDLE, trust_dir);
    if (change_time_ns(bundle) > change_time_ns(of_node))
        return TRUE;
    g_autoptr(GBytes) own = file_read(arena_printf(arena, "%s/" OWN_ROOTS, path), LIMIT_ROOTS_BYTES, error);
    g_autoptr(GBytes) all = own ? file_read(of_node, 2 * LIMIT_ROOTS_BYTES, error) : NULL;
    g_autoptr(GBytes) extra =
        all ? file_read(arena_printf(arena, "%s/" TRUST_EXTRA, trust_dir), LIMIT_ROOTS_BYTES, error) : NULL;
    g_autoptr(GString) roots = extra ? g_string_new(g_bytes_get_data(own, NULL)) : NULL;
    if (!roots)
        return FALSE;
    /* Programs parse all of it at each start, so an image that has the usual roots does not get them twice.
     */
    g_string_append_printf(roots, "\n%s", (const char *)g_bytes_get_data(roots->len ? extra : all, NULL));
    return folder_make(arena_printf(arena, "%s/" IMAGE_TRUST, path), 0755, error) &&
           file_replace_quickly(arena_printf(arena, "%s/" IMAGE_TRUST "/" TRUST_EXTRA, path),
                                binary_from_bytes(extra), 0644, error) &&
           file_replace_quickly(bundle, binary_from_string(roots->str), 0644, error);
}

/* ---- The host's */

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

gboolean image_build_host(const char *images_dir, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *image = arena_printf(arena, "%s/" HOST_IMAGE, images_dir),
               *path = arena_printf(arena, "%s/" IMAGE_ROOT, image);
    if (!tree_remove(image, error))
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
    return borrow_from_host(path, error) && image_prepare_rootfs(image, error);
}
