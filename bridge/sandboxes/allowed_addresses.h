/* Maintains the kernel's "allowed" map. For each sandbox, the map holds the ranges in its rules and the
 * addresses that its allowed names have resolved to. An address stays in the map after its TTL, because
 * programs cache addresses for as long as they like. No call yields. */
#pragma once
#include "common/policy/rule.h"

typedef struct AllowedMap AllowedMap;
typedef struct AllowedAddresses AllowedAddresses;

/* Opens the map, and loads the entries that an earlier bridge left in it. The result lives as long as the
 * process. */
AllowedMap *allowed_map_open(const char *state_dir, GError **error);

/* Returns a sandbox's addresses, and creates an empty set if it has none. The set lasts until
 * allowed_addresses_remove(). */
AllowedAddresses *allowed_addresses_of(AllowedMap *map, uint64_t cgroup);
/* Deletes all of a sandbox's entries, from the kernel's map too. */
void allowed_addresses_remove(AllowedMap *map, uint64_t cgroup);

/* Rebuilds the sandbox's entries after its rules have changed. `rules` is an array of Rule. */
gboolean allowed_addresses_apply_rules(AllowedAddresses *allowed, const GArray *rules, GError **error);
/* Records that `name` resolved to `address`, and allows the address on the ports that the rules give that
 * name. */
gboolean allowed_addresses_add(AllowedAddresses *allowed, const GArray *rules, const char *name,
                               Address address, GError **error);
/* Returns the name that most recently resolved to the address and that the rules allow on the port, or
 * NULL if there is none. */
const char *allowed_addresses_find_name(const AllowedAddresses *allowed, const GArray *rules, Address address,
                                        uint16_t port);
