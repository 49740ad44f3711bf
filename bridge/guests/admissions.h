/* Keeps the kernel's "allowed" map equal to each guest's ranges, and to the addresses that its names have
 * resolved to. An address stays whatever its TTL, since programs keep addresses for as long as they like. No
 * call yields. */
#pragma once
#include "common/policy/rule.h"

typedef struct AdmissionMap AdmissionMap;
typedef struct Admissions Admissions;

/* Reads back what an earlier bridge has admitted. It lives as long as the process. */
AdmissionMap *admission_map_open(const char *state_dir, GError **error);

/* They last until admissions_end(). */
Admissions *admissions_of(AdmissionMap *map, uint64_t cgroup);
void admissions_end(AdmissionMap *map, uint64_t cgroup);

/* `rules` is of Rule. The first is for when they have changed. */
gboolean admissions_apply(Admissions *admissions, const GArray *rules, GError **error);
gboolean admissions_add(Admissions *admissions, const GArray *rules, const char *name, Address address,
                        GError **error);
/* The name that was last resolved to the address, of those that are allowed on the port. Or NULL. */
const char *admissions_name(const Admissions *admissions, const GArray *rules, Address address,
                            uint16_t port);
