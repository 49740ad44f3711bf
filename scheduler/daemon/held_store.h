/* A store from which nothing is deleted, for `hold_deletions`. */
#pragma once
#include "common/store/store.h"

/* Takes the store. A deletion fails with ERR_ABORTED, which a sweep takes as a reason to try again later. */
Store *held_store_new(Store *store);
