/* The FileDescriptorSet of every service that Torpor serves, for reflection. */
#pragma once
#include <stdint.h>

extern const uint8_t proto_descriptors[], proto_descriptors_end[];
