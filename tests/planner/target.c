/* Devices that nobody has built, within what their APIs allow. */
#include "kernels/common.h"
#include "planner/planner.h"

#include "kernels/matrix_probe_args.h"

#include <stdio.h>

static void draw_limits(dice *source, ak_device_facts *facts)
{
    bool is_smallest = one_in(source, 4);
    /* OpenCL promises a single thread. */
    int64_t least_threads = facts->api == AK_API_OPENCL && one_in(source, 4) ? 1 : 128;
    facts->max_group_threads = (uint32_t)roll_size(source, least_threads, 4096);
    facts->local_memory_bytes = (uint32_t)roll_size(source, 16 << 10, 256 << 10);
    facts->max_group_count = (uint32_t)roll_size(source, 65535, UINT32_MAX);
    facts->max_allocation_bytes = (uint64_t)roll_size(source, 1 << 30, INT64_C(1) << 44);
    if (is_smallest) {
        facts->max_group_threads = 128;
        facts->local_memory_bytes = 16 << 10;
        facts->max_group_count = 65535;
        facts->max_allocation_bytes = 1 << 30;
    }
    facts->memory_bytes = facts->max_allocation_bytes;
}

static uint32_t draw_side(dice *source)
{
    return (uint32_t)PICK(source, 8, 8, 16, 16, 16, 32, 32, 4, 24, 64);
}

static void draw_matrices(dice *source, ak_device_facts *facts)
{
    (void)snprintf(facts->no_matrix_reason, sizeof facts->no_matrix_reason, "it has no matrices");
    if (facts->api != AK_API_VULKAN || facts->subgroup_size == 0) {
        return;
    }
    facts->matrix_shape_count = (uint32_t)roll(source, 0, AK_MAX_MATRIX_SHAPES);
    for (uint32_t index = 0; index < facts->matrix_shape_count; index++) {
        ak_matrix_shape *shape = &facts->matrix_shapes[index];
        shape->dtype = (uint32_t)PICK(source, AK_F16, AK_BF16);
        shape->m = draw_side(source);
        shape->n = draw_side(source);
        shape->k = draw_side(source);
    }
}

void draw_target(dice *source, const ak_variant *variant, ak_target *target)
{
    *target = (ak_target){.profile.name = "drawn"};
    ak_device_facts *facts = &target->facts;
    facts->api = variant->api ? variant->api : (ak_api)PICK(source, AK_API_VULKAN, AK_API_OPENCL);
    facts->kind = (ak_device_kind)PICK(source, AK_DEVICE_DISCRETE, AK_DEVICE_SOFTWARE);
    facts->has_timestamps = one_in(source, 2);
    facts->subgroup_size = (uint32_t)PICK(source, 0, 1, 2, 4, 8, 16, 32, 32, 32, 64, 128);
    facts->vector_lanes = (uint32_t)PICK(source, 0, 1, 3, 4, 8, 16, 64);
    if (facts->api == AK_API_OPENCL && one_in(source, 2)) {
        facts->amdgcn_builtins = true;
        facts->subgroup_size = (uint32_t)PICK(source, 32, 32, 32, 64);
        (void)snprintf(facts->architecture, sizeof facts->architecture, "gfx1151");
    }
    draw_limits(source, facts);
    draw_matrices(source, facts);

    /* A devices.json may give any positive number. */
    ak_profile *profile = &target->profile;
    int64_t most = one_in(source, 8) ? UINT32_MAX : 0;
    profile->compute_units = (uint32_t)roll_size(source, 1, most ? most : 400);
    profile->gflops = (uint32_t)roll_size(source, 1, most ? most : 100000);
    profile->matrix_gflops = (uint32_t)roll_size(source, 1, most ? most : 2000000);
    profile->gigabytes_per_second = (uint32_t)roll_size(source, 1, most ? most : 8000);
    profile->max_loop_iterations =
        (uint32_t)PICK(source, 0, 0, 0, 65535, roll_size(source, 65535, UINT32_MAX));
}

/* Deals the bits of row and column out to those of lane and element, and records what a probe of
 * that layout would read. Lanes that get no bit repeat the others. */
static void probe_drawn(dice *source, uint32_t lane_count, uint32_t rows, uint32_t columns,
                        uint32_t probed[PROBE_MAX_LANES][PROBE_SLOTS])
{
    uint32_t weights[16] = {0};
    uint32_t count = 0;
    for (uint32_t weight = 1; weight < 1 << 16; weight *= 2) {
        if (weight < columns || (weight >= 256 && weight < rows << 8)) {
            uint32_t other = (uint32_t)roll(source, 0, count);
            weights[count++] = weights[other];
            weights[other] = weight;
        }
    }
    uint32_t distinct_lanes = AK_MAX(lane_count >> one_in(source, 6), 1);
    uint32_t element_count = AK_MAX(rows * columns / distinct_lanes, 1);
    for (uint32_t lane = 0; lane < lane_count; lane++) {
        probed[lane][0] = element_count;
        for (uint32_t element = 0; element < AK_MIN(element_count, PROBE_SLOTS - 1); element++) {
            uint32_t index = element * distinct_lanes + lane % distinct_lanes;
            uint32_t position = 0;
            for (uint32_t bit = 0; bit < count; bit++) {
                position |= (index >> bit & 1) * weights[bit];
            }
            probed[lane][element + 1] = position;
        }
    }
}

ak_status draw_layout(void *drawn, const ak_matrix_shape *shape, ak_matrix_layout *layout)
{
    static uint32_t probed[PROBE_USES][PROBE_MAX_LANES][PROBE_SLOTS];
    const drawn_layouts *device = drawn;
    const uint32_t sides[PROBE_USES][2] = {
        {shape->m, shape->n}, {shape->m, shape->k}, {shape->k, shape->n}};
    for (uint32_t use = 0; use < PROBE_USES; use++) {
        /* With one key for all, the layouts of square shapes line up. */
        dice source = {device->key + device->key % 2 * use, 0};
        probe_drawn(&source, device->lane_count, sides[use][0], sides[use][1], probed[use]);
    }
    ak_matrix_layout_fit(shape, device->lane_count, (const uint32_t *)probed, layout);
    return AK_OK;
}
