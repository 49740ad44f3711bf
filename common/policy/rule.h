/* Egress rules, with which a tenant says what a runner may connect to. Nothing here does any I/O. */
#pragma once
#include <stdint.h>

#include "common/base/error.h"

/* IPv4, in the host's byte order. */
typedef uint32_t Address;

typedef struct {
    char text[16];
} AddressText;

AddressText address_text(Address address);
gboolean address_parse(const char *text, Address *address);

typedef struct {
    Address base;
    unsigned bits;
} Range;

/* "10.20.0.0/16", or one address. */
gboolean range_parse(const char *text, Range *range, GError **error);
gboolean range_contains(Range range, Range part);
#define range_of(address) ((Range){ address, 32 })

/* In lower case, and with no final dot. */
typedef struct {
    char text[256];
} HostName;

/* FALSE unless the bytes are a name that DNS and TLS both allow, or a dotted address. */
gboolean host_name_parse(const char *text, size_t length, HostName *name);

#define PORT_HTTP 80
#define PORT_HTTPS 443

typedef enum {
    RULE_NAME,
    RULE_WILDCARD,
    RULE_RANGE
} RuleKind;

typedef struct {
    RuleKind kind;
    /* For a wildcard, this is what follows the star. For a single address, it is the address as text. */
    HostName name;
    Range range;
    uint16_t port; /* Zero means the ports of HTTP and HTTPS. */
} Rule;

gboolean rule_parse(const char *text, Rule *rule, GError **error);
/* Every spelling of a rule gives the same text. */
char *rule_format(const Rule *rule);

/* A zero ends the list. */
typedef struct {
    uint16_t list[3];
} Ports;

Ports rule_ports(const Rule *rule);
gboolean rule_has_name(const Rule *rule, const char *name);

/* `rules` is an array of Rule. A `port` of zero matches any port. */
gboolean rules_allow_name(const GArray *rules, const char *name, uint16_t port);
gboolean rules_allow_address(const GArray *rules, Address address, uint16_t port);
