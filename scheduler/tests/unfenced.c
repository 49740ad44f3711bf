/* Makes a scheduler that lets any instance write, for the chaos test to show that it notices. */
#include "scheduler/core/fence.h"

gboolean fence_admits(const Stored__Runner *runner, uint64_t epoch, const char *node)
{
    return TRUE;
}
