/* What the doctor has found, and how to mend it. */
#pragma once
#include "cli/shell/command.h"

typedef struct Report Report;

/* Returns what it has found, or NULL with an error. */
typedef const char *(*Probe)(const void *subject, Arena *arena, GError **error);

typedef struct {
    const char *name;
    Probe probe;
    const char *remedy;
    gboolean needs_root;
} Check;

Report *report_new(const Cli *cli);
void report_free(Report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Report, report_free)
Arena *report_arena(const Report *report);

/* Runs a check, and returns whether it has passed, if only with a warning. `label` tells the subject from
 * others of the same check, or is NULL. */
gboolean report_check(Report *report, const Check *check, const char *label, const void *subject);
/* Fails if a check has. */
gboolean report_print(Report *report, GError **error);

/* For probes. Each sets the error, and is NULL. */
#define found_fault(error, ...) (error_set(error, ERR_PRECONDITION, __VA_ARGS__), NULL)
#define found_errno(error, ...) (error_set_errno(error, __VA_ARGS__), NULL)
#define found_warning(error, ...) (g_set_error(error, REPORT_WARNING, 0, __VA_ARGS__), NULL)
#define REPORT_WARNING (g_quark_from_static_string("torpor-doctor-warning"))
