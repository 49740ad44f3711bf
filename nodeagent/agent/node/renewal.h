/* Renews the node's certificate, for the same key, each time that a third of its life has passed. */
#pragma once
#include "common/crypto/pki.h"
#include "nodeagent/agent/node/node.h"

#define RENEWAL_ADVICE                                                                                       \
    "for an expired certificate, give `torpor node join` a token from `torpor node token NAME --replace`"

/* `own` is of the certificate in `tls`, which the node's uplink and the server have. */
void renewal_start(Node *node, RpcServer *server, const RpcTls *tls, const Certificate *own);
