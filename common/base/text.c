#include "common/base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define EXCERPT_BYTES 80

typedef struct {
    const char *name;
    double factor;
} Unit;

static const Unit size_units[] = {
    { "", 1 },        { "b", 1 },        { "k", 0x1p10 },   { "ki", 0x1p10 },  { "kib", 0x1p10 },
    { "kb", 1e3 },    { "m", 0x1p20 },   { "mi", 0x1p20 },  { "mib", 0x1p20 }, { "mb", 1e6 },
    { "g", 0x1p30 },  { "gi", 0x1p30 },  { "gib", 0x1p30 }, { "gb", 1e9 },     { "t", 0x1p40 },
    { "ti", 0x1p40 }, { "tib", 0x1p40 }, { "tb", 1e12 },    { NULL },
};

static const Unit duration_units[] = {
    { "", 1e3 }, { "ms", 1 }, { "s", 1e3 }, { "m", 6e4 }, { "h", 36e5 }, { "d", 864e5 }, { NULL },
};

gboolean name_check(const char *what, const char *name, GError **error)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-");
    if (g_ascii_isalnum(name[0]) && !name[length] && length <= NAME_MAX_LENGTH)
        return TRUE;
    if (!*name)
        return fail(error, ERR_INVALID, "the %s name is missing", what);
    g_autofree char *shown = text_excerpt(name);
    return fail(
        error, ERR_INVALID,
        "\"%s\" is not a valid %s name: use 1 to %d letters, digits, '.', '_' or '-', starting with a "
        "letter or a digit",
        shown, what, NAME_MAX_LENGTH);
}

/* Reads a number and its unit, and moves past them. Returns a negative number if there is none. */
static double read_quantity(const char **cursor, const Unit *units)
{
    g_autofree char *digits = g_strndup(*cursor, strspn(*cursor, G_CSET_DIGITS "."));
    char *end;
    double number = g_ascii_strtod(digits, &end);
    if (end == digits || *end)
        return -1;
    const char *unit = *cursor + strlen(digits);
    unit += strspn(unit, " ");
    size_t length = strspn(unit, G_CSET_a_2_z G_CSET_A_2_Z);
    *cursor = unit + length;
    for (; units->name; units++)
        if (strlen(units->name) == length && g_ascii_strncasecmp(unit, units->name, length) == 0)
            return number * units->factor;
    return -1;
}

gboolean size_parse(const char *text, uint64_t *bytes, GError **error)
{
    const char *cursor = text;
    double value = read_quantity(&cursor, size_units);
    if (value < 0 || value > 0x1p53 || *cursor) {
        g_autofree char *shown = text_excerpt(text);
        return fail(error, ERR_INVALID, "\"%s\" is not a size such as 512MiB or 4G", shown);
    }
    *bytes = (uint64_t)ceil(value);
    return TRUE;
}

char *size_format(uint64_t bytes)
{
    static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB" };
    size_t unit = 0;
    for (; bytes && bytes % 1024 == 0 && unit + 1 < G_N_ELEMENTS(names); unit++)
        bytes /= 1024;
    return g_strdup_printf("%" PRIu64 "%s", bytes, names[unit]);
}

/* Says why the number and unit that end at `end` can be read in two ways, or returns NULL. */
static const char *find_ambiguity(const char *end, gboolean is_first)
{
    if (end[-1] == 'M')
        return "M may mean minutes or months; write m for minutes, or days such as 30d";
    if (!g_ascii_isalpha(end[-1]) && (!is_first || g_ascii_isdigit(*end)))
        return "give each of its numbers a unit, as in 1h30m";
    return NULL;
}

static gboolean fail_duration(const char *text, const char *ambiguity, GError **error)
{
    g_autofree char *shown = text_excerpt(text);
    return ambiguity
               ? fail(error, ERR_INVALID, "\"%s\" is ambiguous: %s", shown, ambiguity)
               : fail(error, ERR_INVALID, "\"%s\" is not a duration such as 500ms, 10s or 1h30m", shown);
}

gboolean duration_parse(const char *text, uint64_t *ms, GError **error)
{
    const char *cursor = text;
    double total = 0;
    if (g_ascii_strcasecmp(text, "never") == 0) {
        *ms = NEVER_MS;
        return TRUE;
    }
    do {
        gboolean is_first = cursor == text;
        double value = read_quantity(&cursor, duration_units);
        total += value;
        if (value < 0 || total > 0x1p42)
            return fail_duration(text, NULL, error);
        const char *ambiguity = find_ambiguity(cursor, is_first);
        if (ambiguity)
            return fail_duration(text, ambiguity, error);
    } while (*cursor);
    *ms = (uint64_t)ceil(total);
    return TRUE;
}

char *duration_format(uint64_t ms)
{
    static const struct {
        const char *name;
        uint64_t ms;
    } steps[] = { { "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 }, { "ms", 1 } }, *step;
    if (ms == NEVER_MS)
        return g_strdup("never");
    for (step = steps; ms % step->ms; step++)
        ;
    return g_strdup_printf("%" G_GUINT64_FORMAT "%s", ms / step->ms, step->name);
}

gboolean time_parse(const char *text, int64_t now_us, int64_t *time_us, GError **error)
{
    uint64_t ago_ms = 0;
    g_autoptr(GError) ignored = NULL;
    /* A bare number is not taken as a duration, because it could also be a year, or seconds since 1970. */
    if (*text && !g_ascii_isdigit(text[strlen(text) - 1]) && duration_parse(text, &ago_ms, &ignored)) {
        *time_us = now_us - (int64_t)MIN(ago_ms, (uint64_t)now_us / 1000) * 1000;
        return TRUE;
    }
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    /* GLib parses only times that include the seconds. */
    for (const char *const *rest = (const char *[]){ "", ":00", "T00:00:00", NULL }; *rest; rest++) {
        g_autofree char *whole = g_strconcat(text, *rest, NULL);
        g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(whole, zone);
        if (time) {
            *time_us = g_date_time_to_unix(time) * G_USEC_PER_SEC + g_date_time_get_microsecond(time);
            return TRUE;
        }
    }
    g_autofree char *shown = text_excerpt(text);
    return fail(error, ERR_INVALID,
                "\"%s\" is not a time such as 2026-03-17, 2026-03-17T09:30:00Z or 2h (ago)", shown);
}

char *time_format(int64_t time_us)
{
    g_autoptr(GDateTime) epoch = g_date_time_new_from_unix_utc(0);
    g_autoptr(GDateTime) time = g_date_time_add(epoch, time_us);
    return time ? g_date_time_format(time, "%Y-%m-%dT%H:%M:%S.%fZ") : g_strdup("");
}

char *text_printable(const void *data, size_t size)
{
    GString *out = g_string_sized_new(size);
    for (size_t at = 0; at < size;) {
        const char *c = (const char *)data + at;
        gunichar point = g_utf8_get_char_validated(c, (gssize)(size - at));
        size_t length = 1;
        if (*c == '\n' || *c == '\t') {
            g_string_append(out, *c == '\n' ? "\\n" : "\\t");
        } else if (g_unichar_validate(point) && g_unichar_isprint(point)) {
            length = g_utf8_next_char(c) - c;
            g_string_append_len(out, c, (gssize)length);
        } else {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*c);
        }
        at += length;
    }
    return g_string_free(out, FALSE);
}

char *text_excerpt(const char *text)
{
    size_t length = strnlen(text, EXCERPT_BYTES);
    g_autofree char *start = text_printable(text, length);
    return g_strconcat(start, text[length] ? "..." : "", NULL);
}

char *text_cut(const char *text, size_t limit_bytes)
{
    return g_utf8_make_valid(text, (gssize)strnlen(text, limit_bytes));
}

char *hex_encode(const void *data, size_t size)
{
    GString *out = g_string_sized_new(size * 2);
    for (size_t i = 0; i < size; i++)
        g_string_append_printf(out, "%02x", ((const uint8_t *)data)[i]);
    return g_string_free(out, FALSE);
}

gboolean texts_have(char *const *texts, size_t count, const char *text)
{
    while (count && !g_str_equal(texts[count - 1], text))
        count--;
    return count > 0;
}

gboolean address_check(const char *address, GError **error)
{
    size_t length = strcspn(address, "/");
    g_autofree char *region = g_strndup(address, length);
    g_autoptr(GError) ignored = NULL;
    gboolean has_region = address[length] && name_check("region", region, &ignored);
    return name_check("runner", has_region ? address + length + 1 : address, error);
}

int text_compare(const void *a, const void *b, void *unused)
{
    return strcmp(a, b);
}
