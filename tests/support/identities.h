/* How devices name themselves, for matching and choice. Limits and features are left out. */
#ifndef TESTS_SUPPORT_IDENTITIES_H
#define TESTS_SUPPORT_IDENTITIES_H

#include "backend/facts.h"

extern const ak_device_facts lavapipe_22_identity, lavapipe_26_identity, pocl_identity;
extern const ak_device_facts h100_vulkan_identity, h100_opencl_identity;
extern const ak_device_facts gfx1151_radv_identity, gfx1151_amd_identity, gfx1151_rusticl_identity;
extern const ak_device_facts intel_vulkan_identity;

#endif
