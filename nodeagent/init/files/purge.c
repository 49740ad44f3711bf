#include "nodeagent/init/files/purge.h"

#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Background processes go on meanwhile, and may remove or add files. */
static bool forgive(const char *path, int cause, Fault *fault)
{
    return cause == ENOENT || cause == ENOTDIR || cause == ENOTEMPTY ||
           fault_set(fault, cause, path, "", NULL);
}

static bool remove_entry(const FTSENT *entry, Fault *fault)
{
    if (entry->fts_info == FTS_D || (entry->fts_info == FTS_DP && entry->fts_level == FTS_ROOTLEVEL))
        return true;
    if (entry->fts_info == FTS_ERR || entry->fts_info == FTS_DNR)
        return forgive(entry->fts_path, entry->fts_errno, fault);
    return remove(entry->fts_accpath) == 0 || forgive(entry->fts_path, errno, fault);
}

bool purge_folder(char *path, Fault *fault)
{
    FTS *walk = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL, NULL);
    if (!walk)
        return forgive(path, errno, fault);
    bool ok = true;
    for (const FTSENT *entry; ok && (entry = fts_read(walk));)
        ok = remove_entry(entry, fault);
    fts_close(walk);
    return ok;
}

static bool empty(char *path)
{
    char real[PATH_MAX];
    Fault fault;
    bool exists = realpath(path, real) != NULL;
    if (exists && strcmp(path, real) != 0) {
        dprintf(STDERR_FILENO, "%s leads through a link, to %s\n", path, real);
        return false;
    }
    if (exists ? purge_folder(path, &fault) : forgive(path, errno, &fault))
        return true;
    dprintf(STDERR_FILENO, "%s\n", fault.text);
    return false;
}

bool purge(char *const *paths)
{
    bool ok = true;
    for (; *paths; paths++)
        ok &= empty(*paths);
    return ok;
}
