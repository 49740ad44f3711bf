#include "scheduler/core/fence.h"

gboolean fence_admits(const Stored__Runner *runner, uint64_t epoch, const char *node)
{
    return runner->epoch == epoch && g_str_equal(runner->node, node);
}
