/* Serves the TCP connections that the kernel steers out of a sandbox. The kernel has checked the address,
 * and the bridge checks the host name that the client gives. */
#pragma once
#include "bridge/sandboxes/sandbox.h"

/* Accepts one connection from the sandbox's listener, and serves it as a flow. */
void connection_accept(BridgeSandbox *sandbox);
