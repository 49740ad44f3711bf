#include "bridge/guests/admissions.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>

#include "common/base/file.h"
#include "ebpf/loader/layout.h"
#include "ebpf/loader/pins.h"

/* When a sandbox passes either limit, the oldest quarter of its DNS entries is forgotten. */
#define LIMIT_SIGHTINGS 4096
#define LIMIT_ENTRIES 16384

struct AdmissionMap {
    int fd;
    GHashTable *by_cgroup;
};

typedef struct {
    Address address;
    char name[];
} Sighting;

struct Admissions {
    uint64_t cgroup;
    int map;
    GQueue sightings;    /* Of DnsEntry, the most recently resolved first. */
    GHashTable *entries; /* The set of this sandbox's keys in the kernel's map. */
};

static guint key_hash(const void *arg)
{
    const struct allowed_key *key = arg;
    return key->address * 31 + key->port * 7 + key->bits;
}

static gboolean key_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct allowed_key)) == 0;
}

static GHashTable *keys_new(void)
{
    return g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
}

Admissions *admissions_of(AdmissionMap *map, uint64_t cgroup)
{
    Admissions *admissions = g_hash_table_lookup(map->by_cgroup, &cgroup);
    if (!admissions) {
        admissions = g_new(Admissions, 1);
        *admissions = (Admissions){ cgroup, map->fd, .entries = keys_new() };
        g_hash_table_insert(map->by_cgroup, &admissions->cgroup, admissions);
    }
    return admissions;
}

/* Deletes from the kernel's map each key in `old` that is no longer in use, and frees `old`. */
static void remove_lapsed(const Admissions *admissions, GHashTable *old)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, old);
    for (void *key; g_hash_table_iter_next(&iterator, &key, NULL);)
        if (!admissions->entries || !g_hash_table_contains(admissions->entries, key))
            bpf_map_delete_elem(admissions->map, key);
    g_hash_table_unref(old);
}

static void admissions_free(void *arg)
{
    g_autofree Admissions *admissions = arg;
    remove_lapsed(admissions, g_steal_pointer(&admissions->entries));
    g_queue_clear_full(&admissions->sightings, g_free);
}

void admissions_end(AdmissionMap *map, uint64_t cgroup)
{
    g_hash_table_remove(map->by_cgroup, &cgroup);
}

static void note_sighting(Admissions *admissions, const char *name, Address address)
{
    for (GList *link = admissions->sightings.head; link; link = link->next) {
        const Sighting *old = link->data;
        if (old->address == address && g_str_equal(old->name, name)) {
            g_queue_unlink(&admissions->sightings, link);
            g_queue_push_head_link(&admissions->sightings, link);
            return;
        }
    }
    Sighting *sighting = g_malloc(sizeof *sighting + strlen(name) + 1);
    sighting->address = address;
    memcpy(sighting->name, name, strlen(name) + 1);
    g_queue_push_head(&admissions->sightings, sighting);
}

static gboolean has_ended(void *cgroup, void *admissions, void *runners)
{
    struct runner runner;
    return bpf_map_lookup_elem(*(int *)runners, cgroup, &runner) < 0;
}

AdmissionMap *admission_map_open(const char *state_dir, GError **error)
{
    auto_fd runners = pins_open(state_dir, "runners", error);
    int allowed = runners >= 0 ? pins_open(state_dir, "allowed", error) : -1;
    if (allowed < 0)
        return NULL;
    AdmissionMap *map = g_new(AdmissionMap, 1);
    *map =
        (AdmissionMap){ allowed, g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, admissions_free) };
    struct allowed_key key;
    for (const void *last = NULL; bpf_map_get_next_key(allowed, last, &key) == 0; last = &key) {
        Admissions *admissions = admissions_of(map, key.cgroup);
        struct allowed value = { "" };
        g_hash_table_add(admissions->entries, g_memdup2(&key, sizeof key));
        if (bpf_map_lookup_elem(allowed, &key, &value) == 0 && *value.name)
            note_sighting(admissions, value.name, ntohl(key.address));
    }
    g_hash_table_foreach_remove(map->by_cgroup, has_ended, &runners);
    return map;
}

static gboolean put(Admissions *admissions, const Rule *rule, Range range, const char *name, GError **error)
{
    struct allowed value = { "" };
    g_strlcpy(value.name, name, sizeof value.name);
    Ports ports = rule_ports(rule);
    for (const uint16_t *port = ports.list; *port; port++) {
        struct allowed_key key = { ALLOWED_FIXED_BITS + range.bits, *port, admissions->cgroup,
                                   htonl(range.base) };
        if (bpf_map_update_elem(admissions->map, &key, &value, BPF_ANY) < 0)
            return fail_errno(error, "admit %s", address_text(range.base).text);
        g_hash_table_add(admissions->entries, g_memdup2(&key, sizeof key));
    }
    return TRUE;
}

static gboolean put_sighting(Admissions *admissions, const GArray *rules, const Sighting *sighting,
                             GError **error)
{
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        if (rule_has_name(rule, sighting->name) &&
            !put(admissions, rule, range_of(sighting->address), sighting->name, error))
            return FALSE;
    }
    return TRUE;
}

gboolean admissions_apply(Admissions *admissions, const GArray *rules, GError **error)
{
    GHashTable *old = admissions->entries;
    admissions->entries = keys_new();
    gboolean ok = TRUE;
    for (guint i = 0; ok && i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        ok = rule->kind != RULE_RANGE || put(admissions, rule, rule->range, "", error);
    }
    for (const GList *link = admissions->sightings.tail; ok && link; link = link->prev)
        ok = put_sighting(admissions, rules, link->data, error);
    remove_lapsed(admissions, old);
    return ok;
}

gboolean admissions_add(Admissions *admissions, const GArray *rules, const char *name, Address address,
                        GError **error)
{
    GQueue *sightings = &admissions->sightings;
    note_sighting(admissions, name, address);
    if (sightings->length <= LIMIT_SIGHTINGS && g_hash_table_size(admissions->entries) <= LIMIT_ENTRIES)
        return put_sighting(admissions, rules, g_queue_peek_head(sightings), error);
    for (guint excess = sightings->length / 4; excess; excess--)
        g_free(g_queue_pop_tail(sightings));
    return admissions_apply(admissions, rules, error);
}

const char *admissions_name(const Admissions *admissions, const GArray *rules, Address address, uint16_t port)
{
    for (const GList *link = admissions->sightings.head; link; link = link->next) {
        const Sighting *sighting = link->data;
        if (sighting->address == address && rules_allow_name(rules, sighting->name, port))
            return sighting->name;
    }
    return NULL;
}
