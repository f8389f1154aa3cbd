/* None of these was read from hardware. They follow AMD's documentation and what the drivers are
 * known to report. Memory varies from machine to machine, and no plan depends on it. */
#include "profile/record.h"

#include "base/status.h"
#include "base/text.h"

#define GIB(count) ((uint64_t)(count) << 30)

/* clang-format off */
#define AMD(its_kind, its_architecture, units)                                        \
    .kind = AK_DEVICE_##its_kind, .architecture = {its_architecture},                 \
    .vendor_id = 0x1002, .compute_units = (units), .local_memory_bytes = 65536,       \
    .subgroup_size = 32, .memory_bytes = GIB(64), .has_timestamps = true,             \
    .multiplies_pairs = true,                                                         \
    .unified_memory = AK_DEVICE_##its_kind == AK_DEVICE_INTEGRATED

#define ROCM(its_name)                                                                \
    .api = AK_API_OPENCL, .name = {its_name}, .amdgcn_builtins = true,                \
    .driver_name = "AMD Accelerated Parallel Processing", .max_group_threads = 256,   \
    .max_group_count = INT32_MAX / 256, .max_allocation_bytes = GIB(64) / 100 * 85

#define RADV(its_name)                                                                \
    .api = AK_API_VULKAN, .name = {its_name}, .driver_name = "radv",                  \
    .driver_version = "Mesa 26.1.6", .max_group_threads = 1024,                       \
    .max_group_count = INT32_MAX, .max_allocation_bytes = GIB(4) - 4

#define F16_MATRICES .matrix_shapes = {{AK_F16, 16, 16, 16}}, .matrix_shape_count = 1
#define NO_MATRICES .no_matrix_reason = "the device has no cooperative matrices"

/* As in cl/wmma.cl. */
#define RDNA3_LAYOUT .layout = {                                                      \
    .accumulator = {8, .row_of_lane = 0x10000, .row_of_element = 0x432, .column_of_lane = 0x4321}, \
    .a = {16, .row_of_lane = 0x4321, .column_of_element = 0x4321},                    \
    .b = {16, .row_of_element = 0x4321, .column_of_lane = 0x4321}}

#define RDNA4_LAYOUT .layout = {                                                      \
    .accumulator = {8, .row_of_lane = 0x40000, .row_of_element = 0x321, .column_of_lane = 0x4321}, \
    .a = {8, .row_of_lane = 0x4321, .column_of_lane = 0x40000, .column_of_element = 0x321},        \
    .b = {8, .row_of_lane = 0x40000, .row_of_element = 0x321, .column_of_lane = 0x4321}}

static const ak_record records[] = {
    {"gfx1100", .facts = {AMD(DISCRETE, "gfx1100", 96), ROCM("gfx1100")}},
    {"gfx1103", .facts = {AMD(INTEGRATED, "gfx1103", 12), ROCM("gfx1103")}},
    {"gfx1150", .facts = {AMD(INTEGRATED, "gfx1150", 16), ROCM("gfx1150")}},
    {"gfx1151", .facts = {AMD(INTEGRATED, "gfx1151", 40), ROCM("gfx1151")}},
    {"gfx1030-vulkan",
     .facts = {AMD(DISCRETE, "gfx1030", 80), RADV("AMD Radeon RX 6900 XT (RADV NAVI21)"), NO_MATRICES}},
    {"gfx1035-vulkan",
     .facts = {AMD(INTEGRATED, "gfx1035", 12), RADV("AMD Radeon 680M (RADV REMBRANDT)"), NO_MATRICES}},
    {"gfx1103-vulkan",
     .facts = {AMD(INTEGRATED, "gfx1103", 12), RADV("AMD Radeon 780M (RADV PHOENIX)"), F16_MATRICES},
     RDNA3_LAYOUT},
    {"gfx1151-vulkan",
     .facts = {AMD(INTEGRATED, "gfx1151", 40), RADV("Radeon 8060S Graphics (RADV STRIX_HALO)"), F16_MATRICES},
     RDNA3_LAYOUT},
    {"gfx1201-vulkan",
     .facts = {AMD(DISCRETE, "gfx1201", 64), RADV("AMD Radeon RX 9070 XT (RADV GFX1201)"),
               .matrix_shapes = {{AK_F16, 16, 16, 16}, {AK_BF16, 16, 16, 16}}, .matrix_shape_count = 2},
     RDNA4_LAYOUT},
};
/* clang-format on */

const ak_record *ak_record_at(uint32_t index)
{
    return index < AK_COUNT(records) ? &records[index] : NULL;
}

ak_status ak_record_find(const char *name, const ak_record **record)
{
    char names[AK_MESSAGE_BYTES] = "";
    for (uint32_t index = 0; (*record = ak_record_at(index)); index++) {
        if (ak_text_equals((*record)->name, name))
            return AK_OK;
        ak_append(names, sizeof names, "%s%s", index ? ", " : "", (*record)->name);
    }
    return ak_fail(AK_ERROR_INVALID,
                   "there is no record of a device \"%.100s\"; the records are %s", name, names);
}
