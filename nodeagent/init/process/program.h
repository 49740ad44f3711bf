/* What a WireRun frame asks for, and the last steps of the process that runs it. */
#pragma once
#include "nodeagent/init/core/connection.h"

/* As a shell and `env` have them. */
#define STATUS_TORPOR_FAILED 125
#define STATUS_NOT_RUNNABLE 126
#define STATUS_NOT_FOUND 127

/* It borrows from the frame. The last two are the first strings of their lists. */
typedef struct {
    WireType type;
    WireRun run;
    char *user, *folder, *arguments, *variables;
} Program;

Program program_read(const Frame *frame);
/* Or NULL. */
const char *program_variable(const Program *program, const char *name);
/* In a child that has its stdio, and no other descriptor. */
_Noreturn void program_run(const Program *program);
/* Why a process could not be started, from the errno. */
const char *start_problem(int cause);

/* For any child of init: when the sandbox is out of memory, the kernel is to pick it, and not init. */
void volunteer_for_oom(void);
