#include "support/identities.h"

#define IDENTITY(api_, kind_, vendor_id_, name_, driver_name_, driver_version_)                  \
    .api = AK_API_##api_, .kind = AK_DEVICE_##kind_, .vendor_id = (vendor_id_), .name = {name_}, \
    .driver_name = {driver_name_}, .driver_version = {driver_version_}

const ak_device_facts lavapipe_22_identity = {IDENTITY(VULKAN, SOFTWARE, 0x10005,
                                                       "llvmpipe (LLVM 15.0.6, 256 bits)",
                                                       "llvmpipe", "Mesa 22.3.6 (LLVM 15.0.6)")};
const ak_device_facts lavapipe_26_identity = {IDENTITY(VULKAN, SOFTWARE, 0x10005,
                                                       "llvmpipe (LLVM 23.1.3, 256 bits)",
                                                       "llvmpipe", "Mesa 26.2.3 (LLVM 23.1.3)"),
                                              .matrix_shape_count = 1};
const ak_device_facts pocl_identity = {
    IDENTITY(OPENCL, SOFTWARE, 0x8086, "pthread-skylake", "Portable Computing Language", "3.1"),
    .compute_units = 6};

/* The GPUs are written in their drivers' usual forms, not read from hardware. */
const ak_device_facts h100_vulkan_identity = {
    IDENTITY(VULKAN, DISCRETE, 0x10de, "NVIDIA H100 80GB HBM3", "NVIDIA", "580.65.06"),
    .device_id = 0x2330, .location = "0000:18:00.0"};
const ak_device_facts h100_opencl_identity = {
    IDENTITY(OPENCL, DISCRETE, 0x10de, "NVIDIA H100 80GB HBM3", "NVIDIA CUDA", "580.65.06"),
    .compute_units = 132, .location = "0000:18:00.0"};
const ak_device_facts gfx1151_radv_identity = {
    IDENTITY(VULKAN, INTEGRATED, 0x1002, "AMD Radeon Graphics (RADV GFX1151)", "radv",
             "Mesa 25.2.0"),
    .architecture = "gfx1151", .location = "0000:c5:00.0"};
const ak_device_facts gfx1151_amd_identity = {
    IDENTITY(OPENCL, INTEGRATED, 0x1002, "gfx1151", "AMD Accelerated Parallel Processing",
             "3649.0 (HSA1.1,LC)"),
    .architecture = "gfx1151", .amdgcn_builtins = true, .subgroup_size = 32};
const ak_device_facts gfx1151_rusticl_identity = {
    IDENTITY(OPENCL, INTEGRATED, 0x1002, "AMD Radeon Graphics (radeonsi, gfx1151)", "rusticl",
             "25.2.0"),
    .architecture = "gfx1151", .location = "0000:C5:00.0"};
const ak_device_facts intel_vulkan_identity = {
    IDENTITY(VULKAN, INTEGRATED, 0x8086, "Intel(R) Xe Graphics (TGL GT2)",
             "Intel open-source Mesa driver", "Mesa 22.3.6")};
