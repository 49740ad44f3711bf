/* Empties folders, in a child of init. */
#pragma once
#include "common/transfer/transfer.h"

/* Removes all that is in it, and follows no link. */
bool purge_folder(char *path, Fault *fault);

/* The paths are absolute and clean, and end with NULL. A missing one is no error, and a file is removed. No
 * link is followed: it could lead to the user's files. What fails is said on stderr. */
bool purge(char *const *paths);
