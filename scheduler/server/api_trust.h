/* The calls that give nodes their certificates, and the rotation of the master key. */
#pragma once
#include "scheduler/server/api.h"

API_HANDLER(api_create_join_token);
API_HANDLER(api_join_node);
API_HANDLER(api_rotate_master_key);
/* Of the uplink. */
API_HANDLER(api_renew_certificate);
