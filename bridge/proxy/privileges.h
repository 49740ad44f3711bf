/* The bridge parses what sandboxes and servers send, so it runs with as few privileges as it can. */
#pragma once
#include "common/base/error.h"

/* Gives up root permanently, and forbids every system call that the bridge does not need. */
gboolean privileges_drop(GError **error);
