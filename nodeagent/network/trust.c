/* The authority stays with the node, since a sandbox's programs read their roots only once. */
#include "common/base/file.h"
#include "common/crypto/crypto.h"
#include "common/crypto/pki.h"
#include "nodeagent/network/network_internal.h"
#include "nodeagent/wire/launch.h"
#include "proto/limits.h"

/* Certificates alone, since a PEM file may have a key as well. Those that the system has are not added to
 * `extra`. */
static gboolean append_roots(const char *path, gboolean must_exist, GString *bundle, GString *extra,
                             GError **error)
{
    static const char begin[] = "-----BEGIN CERTIFICATE-----", end[] = "-----END CERTIFICATE-----";
    if (!must_exist && !g_file_test(path, G_FILE_TEST_EXISTS))
        return TRUE;
    g_autoptr(GBytes) file = file_read(path, 16 * MIB, error);
    const char *text = file ? g_bytes_get_data(file, NULL) : NULL;
    size_t known = bundle->len;
    for (const char *from = text, *to; from && (from = strstr(from, begin)) && (to = strstr(from, end));
         from = to) {
        size_t length = to - from + strlen(end);
        if (memmem(bundle->str, known, from, length))
            continue;
        g_string_append_c(g_string_append_len(bundle, from, (gssize)length), '\n');
        if (extra)
            g_string_append_c(g_string_append_len(extra, from, (gssize)length), '\n');
    }
    return file != NULL;
}

static gboolean publish(const Host *host, const char *name, const GString *text, GError **error)
{
    g_autofree char *path = g_build_filename(host->trust_dir, name, NULL);
    return file_replace_quickly(path, binary_from_string(text->str), 0644, error);
}

char *trust_prepare(const Config__Node *config, const Host *host, GError **error)
{
    const char *configured = config->egress ? config->egress->ca_file : "";
    g_autofree char *authority = g_build_filename(config->state_dir, BRIDGE_AUTHORITY, NULL);
    g_autofree char *certificate = g_strconcat(authority, ".crt", NULL);
    g_autoptr(GString) bundle = g_string_new(NULL);
    g_autoptr(GString) extra = g_string_new(NULL);
    gboolean ok = (g_file_test(certificate, G_FILE_TEST_EXISTS) ||
                   pki_make_authority(authority, "Torpor bridge authority", error)) &&
                  append_roots(SYSTEM_ROOTS, FALSE, bundle, NULL, error) &&
                  append_roots(pki_trust_file(configured), *configured, bundle, extra, error) &&
                  append_roots(certificate, TRUE, bundle, extra, error) &&
                  folder_make(host->trust_dir, 0755, error) && publish(host, TRUST_BUNDLE, bundle, error) &&
                  publish(host, TRUST_EXTRA, extra, error);
    return ok ? digest_hex(binary_from_string(bundle->str)) : NULL;
}
