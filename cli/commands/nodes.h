#pragma once
#include "common/base/json.h"
#include "torpor/v1/api.pb-c.h"

/* NULL for NULL. */
json_t *describe_load(const Api__Load *load);
