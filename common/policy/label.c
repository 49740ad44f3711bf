#include "common/policy/label.h"

#include "common/base/text.h"

gboolean label_check(const char *what, const char *key, const char *value, GError **error)
{
    const char *texts[] = { key, value };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *shown = text_excerpt(texts[i]);
        if (!g_regex_match_simple("^[\\w./-]{1,63}\\z", texts[i], G_REGEX_RAW, 0) ||
            !g_str_is_ascii(texts[i]))
            return fail(error, ERR_INVALID,
                        "%s: \"%s\" is not a valid %s: use 1 to 63 letters, digits, '.', '_', '/' or '-'",
                        what, shown, i ? "value" : "key");
    }
    return TRUE;
}
