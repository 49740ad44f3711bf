/* Brings onto this node what a runner needs: its code, its image and its disk. */
#pragma once
#include "nodeagent/agent/instance.h"

/* The vault is to be cleared. */
gboolean provision_open_vault(const Instance *instance, const Cluster__DataKey *key, Vault *vault,
                              GError **error);

/* Yields. Keeps the bundle on this node until the next such call. */
gboolean provision_code(Instance *instance, const Cluster__DataKey *key, const char *bundle, GError **error);

/* Yields. `assignment` is a copy of the request's, and gets the image's settings, in the arena. A new disk
 * may be attached already. */
gboolean provision_all(Instance *instance, const Cluster__StartRunnerRequest *request,
                       Stored__Assignment *assignment, Arena *arena, GError **error);
