/* What the doctor has found, and how to fix it. */
#pragma once
#include "cli/shell/command.h"

typedef struct Report Report;

/* Returns a description of what it has found, or NULL with an error. */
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

/* Runs a check, and returns whether it has passed. A warning counts as a pass. `label` names the subject
 * when a check runs on several, and is otherwise NULL. */
gboolean report_check(Report *report, const Check *check, const char *label, const void *subject);
/* Prints the findings, and fails if any check has failed. */
gboolean report_print(Report *report, GError **error);

/* A probe returns one of these. Each sets the error, and evaluates to NULL. */
#define found_fault(error, ...) (error_set(error, ERR_PRECONDITION, __VA_ARGS__), NULL)
#define found_errno(error, ...) (error_set_errno(error, __VA_ARGS__), NULL)
#define found_warning(error, ...) (g_set_error(error, REPORT_WARNING, 0, __VA_ARGS__), NULL)
#define REPORT_WARNING (g_quark_from_static_string("torpor-doctor-warning"))
