#include "scheduler/server/api.h"

#include "common/base/text.h"

Entry *api_open_entry(RpcCall *call, Region *region, const char *name, GError **error)
{
    api_note_name(call, name);
    return name_check("runner", name, error) ? entry_open(region, rpc_caller(call), name) : NULL;
}
