/* The connections that the kernel steers out of a sandbox. Each is checked again, by what the client names.
 */
#pragma once
#include "bridge/guests/guest.h"

/* Takes one from the guest's listener, and serves it in a visit. */
void connection_accept(Guest *guest);
