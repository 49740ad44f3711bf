/* What a runner may reach: its egress rules and its credentials. Both follow its template even while it is
 * awake. These are pure functions, whose results borrow from their arguments. */
#pragma once
#include "common/base/message.h"
#include "torpor/stored/v1/records.pb-c.h"

/* The credentials that have replaced those with which the runner has started, or NULL. */
Api__CredentialList *allowance_changed_credentials(const Stored__Runner *runner);
/* The runner's spec, with the credentials that it has now. */
Api__Template *allowance_spec(const Stored__Runner *runner, Arena *arena);
/* Gives a placed runner its template's rules and credentials. Returns whether that has changed its record. */
gboolean allowance_follow(Stored__Runner *runner, const Api__Template *template, Arena *arena);
