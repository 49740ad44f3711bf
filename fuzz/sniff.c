/* A connection's first bytes: once the protocol has been recognised, more bytes do not change the result. */
#include "bridge/inspect/sniff.h"

#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    HostName server, early_server, again;
    SniffedProtocol verdict = sniff_protocol((Binary){ size, (uint8_t *)data }, &server);
    SniffedProtocol early = sniff_protocol((Binary){ size - size / 4, (uint8_t *)data }, &early_server);
    g_assert(early == SNIFFED_UNDECIDED || (early == verdict && g_str_equal(early_server.text, server.text)));
    if (*server.text)
        g_assert(verdict == SNIFFED_TLS && host_name_parse(server.text, strlen(server.text), &again) &&
                 g_str_equal(again.text, server.text));
    return 0;
}
