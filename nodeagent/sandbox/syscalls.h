/* The system calls that a sandbox may make. */
#pragma once
#include "common/base/error.h"

/* Compiles the filter into a file, for every sandbox to load. -1 on failure. */
int syscall_filter_compile(GError **error);
