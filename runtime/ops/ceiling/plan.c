#include "ops/ceiling/plan.h"

#include <string.h>

#include "base/arithmetic.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

/* The sizes ignore the profile's speeds, which may be far too low for a device that it does not
 * know. A run takes about a millisecond on the fastest GPUs, and streams slice it on slow ones. */
typedef struct workload_size {
    uint64_t copy_bytes;
    uint32_t group_count;
    uint32_t f32_iterations, matrix_iterations;
} workload_size;

static const workload_size gpu_size = {UINT64_C(512) << 20, 8192, 128, 256};
static const workload_size software_size = {UINT64_C(64) << 20, 32, 64, 64};

enum {
    THREADS = 128,
    MATRIX_SUBGROUPS = 4,
    CPU_ITERATIONS = 4096,
    CPU_GROUPS_PER_CORE = 16,
    ONES_BYTES = 32 << 10,
    MEMORY_SHARE = 16 /* a copy's buffers take at most this fraction of the memory each */
};

static void design_copy(const ak_target *target, const workload_size *size,
                        ak_ceiling_design *design)
{
    const ak_device_facts *facts = &target->facts;
    const uint64_t room = AK_MIN(facts->memory_bytes / MEMORY_SHARE, facts->max_allocation_bytes);
    const uint64_t group_bytes = UINT64_C(16) * COPY_CHUNKS * design->program.group_threads;
    design->program.name = "ceiling-copy";
    design->program.file = "runtime/ops/ceiling/kernels/ceiling_copy.h";
    design->group_count = (uint32_t)AK_MAX(AK_MIN(size->copy_bytes, room) / group_bytes, 1);
    design->result_bytes = design->group_count * group_bytes;
    design->source_bytes = design->result_bytes;
    design->work = 2 * design->result_bytes;
    design->group_ns = ak_target_estimate_ns(target, false, 0, 2 * (double)group_bytes);
    design->last_word = (uint32_t)(design->result_bytes / 4 - 1) * COPY_HASH;
}

/* One iteration costs a group `operations` on each chain, and raises each sum by `gain`. */
static void size_arithmetic(const ak_target *target, bool on_matrix_units, uint32_t chains,
                            uint64_t operations, uint32_t gain, ak_ceiling_design *design)
{
    const uint64_t group_work = operations * chains * design->iteration_count;
    design->work = group_work * design->group_count;
    design->group_ns = ak_target_estimate_ns(target, on_matrix_units, (double)group_work, 0);
    design->result_bytes = sizeof(float) * design->group_count * design->program.group_threads;
    design->source_bytes = ONES_BYTES;
    const uint32_t starts = chains * (chains - 1) / 2;
    const float total = (float)(starts + chains * gain * design->iteration_count);
    memcpy(&design->last_word, &total, sizeof total);
}

static void design_f32(const ak_target *target, const workload_size *size,
                       ak_ceiling_design *design)
{
    design->program.name = "ceiling-f32";
    design->program.file = "runtime/ops/ceiling/kernels/ceiling_f32.h";
    design->iteration_count = size->f32_iterations;
    size_arithmetic(target, false, CEILING_CHAINS,
                    UINT64_C(2) * 4 * F32_ROUNDS * design->program.group_threads, F32_ROUNDS,
                    design);
}

static void design_cpu(const ak_target *target, ak_ceiling_design *design)
{
    const uint32_t lanes = ak_next_power_of_two(AK_MIN(AK_MAX(target->facts.vector_lanes, 4), 16));
    design->program.name = "ceiling-cpu";
    design->program.file = "runtime/ops/ceiling/kernels/ceiling_cpu.cl";
    design->program.group_threads = 1;
    ak_spec_define(&design->program, "LANES", lanes);
    design->group_count = CPU_GROUPS_PER_CORE * target->profile.compute_units;
    design->iteration_count = CPU_ITERATIONS;
    size_arithmetic(target, false, CPU_CHAINS, UINT64_C(2) * lanes * F32_ROUNDS, F32_ROUNDS,
                    design);
    design->result_bytes *= lanes;
}

static void design_wmma(const ak_target *target, const workload_size *size,
                        ak_ceiling_design *design)
{
    design->program.name = "ceiling-wmma";
    design->program.file = "runtime/ops/ceiling/kernels/ceiling_wmma.cl";
    design->program.subgroup_size = AK_WMMA_LANES;
    ak_spec_define(&design->program, "MATRIX_DTYPE", AK_F16);
    ak_spec_define(&design->program, "WMMA_EMULATED", 0);
    design->iteration_count = size->matrix_iterations;
    const uint64_t waves = design->program.group_threads / AK_WMMA_LANES;
    size_arithmetic(target, true, CEILING_CHAINS,
                    waves * 2 * AK_WMMA_SIDE * AK_WMMA_SIDE * AK_WMMA_SIDE, AK_WMMA_SIDE, design);
}

static ak_status design_matrix(const ak_target *target, const workload_size *size,
                               ak_ceiling_design *design)
{
    const ak_device_facts *facts = &target->facts;
    if (facts->api == AK_API_OPENCL && ak_wmma_check_device(facts) == AK_OK) {
        design_wmma(target, size, design);
        return AK_OK;
    }
    const ak_matrix_shape *shape = NULL;
    AK_TRY(ak_matrix_check_device(facts));
    AK_TRY(ak_matrix_find_shape(facts, AK_F16, &(ak_matrix_shape){0}, &shape));
    const uint32_t subgroups =
        AK_MIN(MATRIX_SUBGROUPS, facts->max_group_threads / facts->subgroup_size);
    design->program.name = "ceiling-matrix";
    design->program.file = "runtime/ops/ceiling/kernels/ceiling_matrix.comp";
    design->program.group_threads = subgroups * facts->subgroup_size;
    design->program.subgroup_size = facts->subgroup_size;
    ak_matrix_shape_define(shape, &design->program);
    design->iteration_count = size->matrix_iterations;
    size_arithmetic(target, true, CEILING_CHAINS,
                    UINT64_C(2) * shape->m * shape->n * shape->k * subgroups, shape->k, design);
    return AK_OK;
}

ak_status ak_ceiling_design_create(const ak_target *target, ak_ceiling_kind kind,
                                   ak_ceiling_design *design)
{
    const workload_size *size =
        target->facts.kind == AK_DEVICE_SOFTWARE ? &software_size : &gpu_size;
    *design = (ak_ceiling_design){
        .program = {.group_threads = AK_MIN(THREADS, target->facts.max_group_threads),
                    .view_count = CEILING_VIEW_COUNT,
                    .args_bytes = sizeof(ceiling_args)},
        .group_count = size->group_count,
    };
    switch (kind) {
    case AK_CEILING_BANDWIDTH:
        design_copy(target, size, design);
        return AK_OK;
    case AK_CEILING_F32:
        if (target->facts.kind == AK_DEVICE_SOFTWARE && target->facts.api == AK_API_OPENCL)
            design_cpu(target, design);
        else
            design_f32(target, size, design);
        return AK_OK;
    case AK_CEILING_MATRIX:
        return design_matrix(target, size, design);
    default:
        return ak_fail(AK_ERROR_INVALID, "kind is %d, which is no ak_ceiling_kind", (int)kind);
    }
}
