/* Works out from a connection's first bytes which protocol the client speaks, and to which host. No call
 * does any I/O. */
#pragma once
#include "common/base/message.h"
#include "common/policy/rule.h"

/* Enough for the largest ClientHello in use, several times over. */
#define SNIFF_BYTES ((size_t)32 * 1024)

typedef enum {
    SNIFFED_UNDECIDED,
    SNIFFED_TLS,
    SNIFFED_BAD_TLS,
    SNIFFED_HTTP,
    SNIFFED_OTHER
} SniffedProtocol;

/* For TLS, it sets `server` to the name in the SNI extension, which is empty if the client gives none. */
SniffedProtocol sniff_protocol(Binary start, HostName *server);
