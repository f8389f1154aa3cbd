#include "ops/attention/append.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/dtype.h"

_Static_assert(sizeof(kv_append_args) % 16 == 0, "the block must be laid out as std140 would");

enum {
    THREADS,
    TUNABLE_COUNT
};

static const ak_tunable tunables[TUNABLE_COUNT] = {{"threads", 8, 1024, true}};

const ak_variant ak_kv_append_portable_variant = {
    .operation = AK_OP_KV_APPEND,
    .name = "portable",
    .tunables = tunables,
    .tunable_count = TUNABLE_COUNT,
};

ak_status ak_kv_append_design_complete(ak_design *base)
{
    const ak_kv_append_desc *desc = &((ak_kv_append_design *)base)->desc;
    const uint32_t most_threads = ak_floor_power_of_two(base->target->facts.max_group_threads);
    const uint32_t threads = ak_design_value(base, THREADS, AK_MIN(128, most_threads));
    AK_TRY(ak_target_check_group(base->target, threads, 0));
    uint32_t index = 0;
    ak_program_spec *spec =
        ak_design_add_program(base, "kv-append", "runtime/ops/attention/kernels/kv_append.h",
                              APPEND_VIEW_COUNT, sizeof(kv_append_args), &index);
    const ak_define defines[] = {
        {"SOURCE_DTYPE", desc->dtype},
        {"K_DTYPE", desc->k_dtype},
        {"V_DTYPE", desc->v_dtype},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->group_threads = threads;
    return AK_OK;
}

ak_status ak_kv_append_schedule(const ak_kv_append_design *design, const ak_kv_append_call *call,
                                const ak_launch_sink *sink)
{
    kv_append_args args = {
        .k_units = call->head_size / ak_dtype_block_elements(design->desc.k_dtype),
        .v_units = call->value_head_size / ak_dtype_block_elements(design->desc.v_dtype),
        .head_count = call->head_count,
        .token_count = call->token_count,
        .capacity = call->capacity,
        .position = call->position,
        .has_positions = call->operands[APPEND_POSITIONS].buffer != NULL,
        .page_size = call->page_size,
        .page_count = call->page_count,
    };
    const uint64_t row_units = args.k_units + args.v_units;
    const uint64_t unit_count = ak_saturating_multiply((uint64_t)call->batch * call->head_count,
                                                       call->token_count * row_units);
    if (unit_count > INT32_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "k and v have %" PRIu64 " elements or blocks; one call takes at most %d",
                       unit_count, INT32_MAX);
    if (unit_count == 0)
        return AK_OK;
    args.unit_count = (uint32_t)unit_count;

    const uint32_t threads = design->base.programs[0].group_threads;
    const double elements =
        (double)threads * (call->head_size + call->value_head_size) / (double)row_units;
    ak_launch launch = {
        .group_count = (uint32_t)ak_divide_up(unit_count, threads),
        .first_group_ns =
            ak_target_estimate_ns(design->base.target, false, 64 * elements,
                                  2 * elements * (double)ak_dtype_bytes(design->desc.dtype, 1)),
        .is_upper_bound = args.has_positions,
        .fault_view = args.has_positions || args.page_size ? APPEND_FAULTS : 0,
    };
    launch.last_group_ns = launch.first_group_ns;
    ak_launch_set_args(&launch, &args, sizeof args, call->operands, APPEND_VIEW_COUNT);
    return sink->take(sink->user, &launch);
}
