#include "bridge/sandboxes/allowed_addresses.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>

#include "common/base/file.h"
#include "ebpf/loader/layout.h"
#include "ebpf/loader/pins.h"

/* When a sandbox passes either limit, the oldest quarter of its DNS entries is forgotten. */
#define LIMIT_DNS_ENTRIES 4096
#define LIMIT_KERNEL_KEYS 16384

struct AllowedMap {
    int fd;
    GHashTable *by_cgroup;
};

typedef struct {
    Address address;
    char name[];
} DnsEntry;

struct AllowedAddresses {
    uint64_t cgroup;
    int map;
    GQueue dns_entries;      /* Of DnsEntry, the most recently resolved first. */
    GHashTable *kernel_keys; /* The set of this sandbox's keys in the kernel's map. */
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

AllowedAddresses *allowed_addresses_of(AllowedMap *map, uint64_t cgroup)
{
    AllowedAddresses *allowed = g_hash_table_lookup(map->by_cgroup, &cgroup);
    if (!allowed) {
        allowed = g_new(AllowedAddresses, 1);
        *allowed = (AllowedAddresses){ .cgroup = cgroup, .map = map->fd, .kernel_keys = keys_new() };
        g_hash_table_insert(map->by_cgroup, &allowed->cgroup, allowed);
    }
    return allowed;
}

/* Deletes from the kernel's map each key in `old` that is no longer in use, and frees `old`. */
static void remove_unused_keys(const AllowedAddresses *allowed, GHashTable *old)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, old);
    for (void *key; g_hash_table_iter_next(&iterator, &key, NULL);)
        if (!allowed->kernel_keys || !g_hash_table_contains(allowed->kernel_keys, key))
            bpf_map_delete_elem(allowed->map, key);
    g_hash_table_unref(old);
}

static void allowed_addresses_free(void *arg)
{
    g_autofree AllowedAddresses *allowed = arg;
    remove_unused_keys(allowed, g_steal_pointer(&allowed->kernel_keys));
    g_queue_clear_full(&allowed->dns_entries, g_free);
}

void allowed_addresses_remove(AllowedMap *map, uint64_t cgroup)
{
    g_hash_table_remove(map->by_cgroup, &cgroup);
}

static void remember_dns_entry(AllowedAddresses *allowed, const char *name, Address address)
{
    for (GList *link = allowed->dns_entries.head; link; link = link->next) {
        const DnsEntry *old = link->data;
        if (old->address == address && g_str_equal(old->name, name)) {
            g_queue_unlink(&allowed->dns_entries, link);
            g_queue_push_head_link(&allowed->dns_entries, link);
            return;
        }
    }
    DnsEntry *entry = g_malloc(sizeof *entry + strlen(name) + 1);
    entry->address = address;
    memcpy(entry->name, name, strlen(name) + 1);
    g_queue_push_head(&allowed->dns_entries, entry);
}

static gboolean has_ended(void *cgroup, void *allowed, void *runners)
{
    struct runner runner;
    return bpf_map_lookup_elem(*(int *)runners, cgroup, &runner) < 0;
}

AllowedMap *allowed_map_open(const char *state_dir, GError **error)
{
    auto_fd runners = pins_open(state_dir, "runners", error);
    int fd = runners >= 0 ? pins_open(state_dir, "allowed", error) : -1;
    if (fd < 0)
        return NULL;
    AllowedMap *map = g_new(AllowedMap, 1);
    *map = (AllowedMap){ .fd = fd,
                         .by_cgroup = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL,
                                                            allowed_addresses_free) };
    struct allowed_key key;
    for (const void *last = NULL; bpf_map_get_next_key(fd, last, &key) == 0; last = &key) {
        AllowedAddresses *allowed = allowed_addresses_of(map, key.cgroup);
        struct allowed value = { "" };
        g_hash_table_add(allowed->kernel_keys, g_memdup2(&key, sizeof key));
        if (bpf_map_lookup_elem(fd, &key, &value) == 0 && *value.name)
            remember_dns_entry(allowed, value.name, ntohl(key.address));
    }
    g_hash_table_foreach_remove(map->by_cgroup, has_ended, &runners);
    return map;
}

static gboolean put(AllowedAddresses *allowed, const Rule *rule, Range range, const char *name,
                    GError **error)
{
    struct allowed value = { "" };
    g_strlcpy(value.name, name, sizeof value.name);
    Ports ports = rule_ports(rule);
    for (const uint16_t *port = ports.list; *port; port++) {
        struct allowed_key key = { .bits = ALLOWED_FIXED_BITS + range.bits,
                                   .port = *port,
                                   .cgroup = allowed->cgroup,
                                   .address = htonl(range.base) };
        if (bpf_map_update_elem(allowed->map, &key, &value, BPF_ANY) < 0)
            return fail_errno(error, "add %s to the eBPF map of allowed addresses",
                              address_text(range.base).text);
        g_hash_table_add(allowed->kernel_keys, g_memdup2(&key, sizeof key));
    }
    return TRUE;
}

static gboolean put_dns_entry(AllowedAddresses *allowed, const GArray *rules, const DnsEntry *entry,
                              GError **error)
{
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        if (rule_has_name(rule, entry->name) &&
            !put(allowed, rule, range_of(entry->address), entry->name, error))
            return FALSE;
    }
    return TRUE;
}

gboolean allowed_addresses_apply_rules(AllowedAddresses *allowed, const GArray *rules, GError **error)
{
    GHashTable *old = allowed->kernel_keys;
    allowed->kernel_keys = keys_new();
    gboolean ok = TRUE;
    for (guint i = 0; ok && i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        ok = rule->kind != RULE_RANGE || put(allowed, rule, rule->range, "", error);
    }
    for (const GList *link = allowed->dns_entries.tail; ok && link; link = link->prev)
        ok = put_dns_entry(allowed, rules, link->data, error);
    remove_unused_keys(allowed, old);
    return ok;
}

gboolean allowed_addresses_add(AllowedAddresses *allowed, const GArray *rules, const char *name,
                               Address address, GError **error)
{
    GQueue *dns_entries = &allowed->dns_entries;
    remember_dns_entry(allowed, name, address);
    if (dns_entries->length <= LIMIT_DNS_ENTRIES &&
        g_hash_table_size(allowed->kernel_keys) <= LIMIT_KERNEL_KEYS)
        return put_dns_entry(allowed, rules, g_queue_peek_head(dns_entries), error);
    for (guint excess = dns_entries->length / 4; excess; excess--)
        g_free(g_queue_pop_tail(dns_entries));
    return allowed_addresses_apply_rules(allowed, rules, error);
}

const char *allowed_addresses_find_name(const AllowedAddresses *allowed, const GArray *rules, Address address,
                                        uint16_t port)
{
    for (const GList *link = allowed->dns_entries.head; link; link = link->next) {
        const DnsEntry *entry = link->data;
        if (entry->address == address && rules_allow_name(rules, entry->name, port))
            return entry->name;
    }
    return NULL;
}
