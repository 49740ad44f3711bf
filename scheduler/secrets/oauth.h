/* Keeps OAuth2 access tokens fresh. Many servers take a refresh token only once, so one scheduler at a time
 * renews. */
#pragma once
#include "scheduler/secrets/secrets.h"

/* Yields. Afterwards the secret's value is an access token that has not expired. ERR_ABORTED means that
 * another is renewing it: open it again. */
gboolean oauth_freshen(SchedulerContext *context, OpenSecret *secret, Arena *arena, GError **error);
