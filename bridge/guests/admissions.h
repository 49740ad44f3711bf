/* Maintains the kernel's "allowed" map. For each sandbox, the map holds the ranges in its rules and the
 * addresses that its allowed names have resolved to. An address stays in the map after its TTL, because
 * programs cache addresses for as long as they like. No call yields. */
#pragma once
#include "common/policy/rule.h"

typedef struct AdmissionMap AdmissionMap;
typedef struct Admissions Admissions;

/* Opens the map, and loads the entries that an earlier bridge left in it. The result lives as long as the
 * process. */
AdmissionMap *admission_map_open(const char *state_dir, GError **error);

/* Returns a sandbox's addresses, and creates an empty set if it has none. The set lasts until
 * allowed_addresses_remove(). */
Admissions *admissions_of(AdmissionMap *map, uint64_t cgroup);
void admissions_end(AdmissionMap *map, uint64_t cgroup);

/* Rebuilds the sandbox's entries after its rules have changed. `rules` is an array of Rule. */
gboolean admissions_apply(Admissions *admissions, const GArray *rules, GError **error);
gboolean admissions_add(Admissions *admissions, const GArray *rules, const char *name, Address address,
                        GError **error);
/* Returns the name that most recently resolved to the address and that the rules allow on the port, or
 * NULL if there is none. */
const char *admissions_name(const Admissions *admissions, const GArray *rules, Address address,
                            uint16_t port);
