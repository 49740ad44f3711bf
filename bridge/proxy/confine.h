/* The bridge parses what sandboxes and servers send, so it keeps as little power as it can. */
#pragma once
#include "common/base/error.h"

/* Gives up root for good, and every system call that serving does not need. */
gboolean confine(GError **error);
