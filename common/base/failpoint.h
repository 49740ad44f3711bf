/* Named places at which a test can have a process killed. Only the sanitized build has them. */
#pragma once

#ifdef TORPOR_FAILPOINTS
#include <glib.h>
#include <signal.h>
#include <unistd.h>

/* A file with the failpoint's name in the folder $TORPOR_FAILPOINTS makes the failpoint fire once. */
static inline void failpoint(const char *name)
{
    const char *folder = g_getenv("TORPOR_FAILPOINTS");
    g_autofree char *path = folder ? g_build_filename(folder, name, NULL) : NULL;
    if (path && unlink(path) == 0)
        raise(SIGKILL);
}
#else
#define failpoint(name) ((void)0)
#endif
