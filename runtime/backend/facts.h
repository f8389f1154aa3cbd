/* What a driver says about a device, as plain data. The planner sees nothing else of a device, so
 * it can be tested against recorded facts. */
#ifndef AK_BACKEND_FACTS_H
#define AK_BACKEND_FACTS_H

#include <stdbool.h>

#include <attnkit/attnkit.h>

enum {
    AK_MAX_MATRIX_SHAPES = 16
};

/* A subgroup-wide M x K by K x N multiply with f32 accumulators. */
typedef struct ak_matrix_shape {
    uint32_t dtype; /* of the operands: AK_F16 or AK_BF16 */
    uint32_t m, n, k;
} ak_matrix_shape;

typedef struct ak_device_facts {
    ak_api api;
    ak_device_kind kind;
    char name[256];
    char driver_name[128];    /* Vulkan's driverName, or the OpenCL platform's name */
    char driver_version[128]; /* Vulkan's driverInfo, or CL_DRIVER_VERSION */
    char architecture[32];    /* such as "gfx1151"; "" when unknown */
    uint32_t vendor_id;
    uint32_t device_id; /* 0 when unknown */
    char location[48];  /* PCI address such as "0000:c5:00.0"; "" when unknown */
    uint8_t uuid[16];   /* all zero when unknown */

    uint32_t compute_units; /* 0 when unknown */
    uint32_t max_group_threads;
    uint32_t max_group_count; /* of one dispatch */
    uint32_t local_memory_bytes;
    uint64_t memory_bytes;
    uint64_t max_allocation_bytes;
    bool unified_memory;
    bool has_timestamps; /* queues report device time */

    /* A size that a program can require, with full subgroups and shuffles. 0: none. */
    uint32_t subgroup_size;
    uint32_t vector_lanes; /* floats in one of a work-item's registers; 0 when unknown */
    /* The OpenCL compiler is AMD's own, which has the __builtin_amdgcn functions. */
    bool amdgcn_builtins;
    /* One instruction multiplies two pairs of f16 and adds both to an f32 sum. */
    bool multiplies_pairs;

    /* Shapes that both the driver and the linked compiler support. */
    ak_matrix_shape matrix_shapes[AK_MAX_MATRIX_SHAPES];
    uint32_t matrix_shape_count;
    bool compiler_lacks_bf16;   /* though the driver has it */
    char no_matrix_reason[256]; /* when there is no shape: why, and how to get one */

    char unusable_reason[256]; /* "" when the device can be opened */
} ak_device_facts;

#endif
