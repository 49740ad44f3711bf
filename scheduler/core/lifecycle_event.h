/* The lifecycle event that a change of a record amounts to. It borrows from the records, and has no kind if
 * the change is of no interest. Either record is NULL if there is none. */
#pragma once
#include "torpor/stored/v1/records.pb-c.h"

Api__LifecycleEvent lifecycle_event_of_runner(const Stored__Runner *before, const Stored__Runner *after);
Api__LifecycleEvent lifecycle_event_of_node(const Stored__Node *before, const Stored__Node *after);
