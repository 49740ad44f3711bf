/* Parses and formats names, sizes and durations, and makes untrusted text safe to show. */
#pragma once
#include <stdint.h>

#include "common/base/error.h"

#define NAME_MAX_LENGTH 63

/* A valid name needs no escaping in an etcd key, a path or a log line. `what` names the kind of thing in the
 * message, such as "runner". */
gboolean name_check(const char *what, const char *name, GError **error);
/* Checks the address of a runner: NAME or REGION/NAME. */
gboolean address_check(const char *address, GError **error);

/* "4GiB", "4G" and "4 Gi" are powers of 1024, "4GB" of 1000. A bare number is bytes. */
gboolean size_parse(const char *text, uint64_t *bytes, GError **error);
/* The text is exact, so size_parse() returns the same number. */
char *size_format(uint64_t bytes);

/* "250ms", "1.5s", "1h30m", "30d", "never". A bare number is seconds. "1M" and "1h30" are refused, since
 * people also write them for a month and for 90 minutes. */
#define NEVER_MS (36500 * 86400000ULL)
gboolean duration_parse(const char *text, uint64_t *ms, GError **error);
/* The text is exact, and uses the largest unit that keeps it so. */
char *duration_format(uint64_t ms);

/* RFC 3339, in UTC. */
char *time_format(int64_t time_us);
/* An ISO 8601 date or time, in the local zone unless it names one; or a duration before `now_us`. */
gboolean time_parse(const char *text, int64_t now_us, int64_t *time_us, GError **error);

/* Returns one line that is safe to print on a terminal: control characters and bad UTF-8 become escapes. */
char *text_printable(const void *data, size_t size);
/* Like text_printable(), but cuts the string to a length that suits an error message. */
char *text_excerpt(const char *text);
/* The first `limit_bytes` of a string as valid UTF-8: bad bytes and a split character become U+FFFD. */
char *text_cut(const char *text, size_t limit_bytes);

char *hex_encode(const void *data, size_t size);

gboolean texts_have(char *const *texts, size_t count, const char *text);
/* For a GTree whose keys are strings. */
int text_compare(const void *a, const void *b, void *unused);
