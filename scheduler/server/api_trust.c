#include "scheduler/server/api_trust.h"

API_HANDLER(api_create_join_token)
{
    return fail(error, ERR_UNIMPLEMENTED, "this scheduler has no authority");
}

API_HANDLER(api_join_node)
{
    return fail(error, ERR_UNIMPLEMENTED, "this scheduler has no authority");
}

API_HANDLER(api_rotate_master_key)
{
    return fail(error, ERR_UNIMPLEMENTED, "this scheduler has no authority");
}

API_HANDLER(api_renew_certificate)
{
    return fail(error, ERR_UNIMPLEMENTED, "this scheduler has no authority");
}
