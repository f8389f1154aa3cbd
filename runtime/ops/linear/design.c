#include "ops/linear/plan.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

_Static_assert(sizeof(linear_args) % 16 == 0, "the block must be laid out as std140 would");

static const ak_tunable tunables[] = {
    AK_MATRIX_TUNABLES,
    {"parts", 1, 32, true}, /* threads that share a column of the state */
    {"stage_tokens", 1, 64, false},
    {"subgroups", 1, 16, true},
    {"keys", 8, 128, true},
    {"block_tokens", 16, 1024, true},
    {"value_order", AK_VALUES_AS_STORED, AK_VALUES_TRANSPOSED, false},
};

enum {
    PORTABLE_LOCAL_BYTES = 16 << 10,
    MAX_THREAD_VECTORS = 16,
    LAUNCH_TOKENS = 4096
};

const ak_variant ak_linear_chunked_variant = {
    .operation = AK_OP_LINEAR_ATTENTION,
    .name = "chunked",
};

const ak_variant ak_linear_cumsum_variant = {
    .operation = AK_OP_LINEAR_ATTENTION,
    .name = "cumsum",
    .tunables = tunables + AK_MATRIX_TUNABLE_COUNT,
    .tunable_count = AK_LINEAR_SUBGROUPS,
};

const ak_variant ak_linear_matrix_variant = {
    .operation = AK_OP_LINEAR_ATTENTION,
    .name = "matrix",
    .api = AK_API_VULKAN,
    .needs_self_test = true,
    .tunables = tunables,
    .tunable_count = AK_COUNT(tunables),
    .check_device = ak_matrix_check_device,
    .find_dtypes = ak_matrix_find_dtypes,
};

const ak_variant ak_linear_wmma_variant = {
    .operation = AK_OP_LINEAR_ATTENTION,
    .name = "wmma",
    .api = AK_API_OPENCL,
    .needs_self_test = true,
    .tunables = tunables + AK_MATRIX_TUNABLE_COUNT,
    .tunable_count = AK_LINEAR_VALUE_ORDER,
    .check_device = ak_wmma_check_device,
    .find_dtypes = ak_wmma_find_dtypes,
};

const ak_variant ak_linear_wmma_emulated_variant = {
    .operation = AK_OP_LINEAR_ATTENTION,
    .name = "wmma-emulated",
    .api = AK_API_OPENCL,
    .manual = true,
    .tunables = tunables + AK_MATRIX_TUNABLE_COUNT,
    .tunable_count = AK_LINEAR_VALUE_ORDER,
    .find_dtypes = ak_wmma_find_dtypes,
};

/* clang-format off */
#define ON_MATRIX_UNITS(text) {"matrix", .tunables = (text)}, {"wmma", .tunables = (text)}

const ak_candidate_row ak_linear_candidates[] = {
    ON_MATRIX_UNITS("subgroups=16"),
    ON_MATRIX_UNITS("subgroups=8"),
    ON_MATRIX_UNITS("subgroups=8,block_tokens=128"),
    ON_MATRIX_UNITS("block_tokens=128"),
    ON_MATRIX_UNITS("keys=32"),
    {0},
};
/* clang-format on */

uint32_t *ak_linear_tunable(ak_linear_design *design, uint32_t tunable)
{
    const bool is_matrix = design->base.variant == &ak_linear_matrix_variant;
    return &design->base.values.at[tunable + (is_matrix ? AK_MATRIX_TUNABLE_COUNT : 0)];
}

static uint32_t value_of(ak_linear_design *design, uint32_t tunable, uint32_t fallback)
{
    uint32_t *value = ak_linear_tunable(design, tunable);
    return *value = *value ? *value : fallback;
}

bool ak_linear_is_chunked(const ak_linear_design *design)
{
    return design->base.variant == &ak_linear_chunked_variant;
}

ak_linear_layout ak_linear_lay_out(const ak_linear_design *design, uint32_t batch, uint32_t length)
{
    const ak_linear_attention_desc *desc = &design->desc;
    const uint64_t pitch = ak_round_up(desc->value_head_size, 4);
    const uint64_t heads = (uint64_t)batch * desc->head_count;
    const uint64_t blocks = design->block_tokens ? ak_divide_up(length, design->block_tokens) : 0;
    const uint64_t slots = AK_MAX(blocks + 1, ak_linear_is_chunked(design) ? 1 : 2);
    ak_linear_layout layout = {
        .slot_bytes = sizeof(float) * (desc->head_size * pitch + ak_round_up(desc->head_size, 4)),
        /* Two more columns, rounded up so that rows start on whole memory transactions. */
        .row_bytes = desc->flags & AK_LINEAR_ATTENTION_GRADIENTS
                         ? sizeof(float) * ak_round_up(pitch + 2, 8)
                         : 0,
    };
    layout.head_slot_bytes = slots * layout.slot_bytes;
    layout.all_slot_bytes = ak_saturating_multiply(heads, layout.head_slot_bytes);
    layout.head_row_bytes = design->matrix_columns ? sizeof(uint32_t) : length * layout.row_bytes;
    layout.all_row_bytes = ak_saturating_multiply(heads, layout.head_row_bytes);
    return layout;
}

static ak_status design_chunked(ak_linear_design *design, ak_program_spec *spec)
{
    const ak_target *target = design->base.target;
    const uint32_t side_capacity = (uint32_t)ak_round_up(design->desc.head_size, TILE_THREADS);
    const uint32_t vectors = STAGED_VECTORS + TILE * TILE_PITCH + TILE_VECTORS;
    design->block_tokens = TILE;
    ak_spec_define(spec, "SIDE_CAPACITY", side_capacity);
    ak_spec_define(spec, "UNROLLS_SLICES", target->facts.kind != AK_DEVICE_SOFTWARE);
    return ak_target_check_group(target, TILE_THREADS, 16 * vectors + 4 * side_capacity);
}

static ak_status design_cumsum(ak_linear_design *design, ak_program_spec *spec)
{
    ak_design *base = &design->base;
    const uint32_t size = AK_MAX(design->desc.head_size, design->desc.value_head_size);
    const uint32_t vectors = (uint32_t)ak_divide_up(size, 4);
    const uint32_t parts =
        value_of(design, AK_LINEAR_PARTS, AK_MIN(ak_next_power_of_two(AK_MAX(vectors / 4, 4)), 32));
    const uint32_t thread_vectors = (uint32_t)ak_divide_up(vectors, parts);
    if (thread_vectors > MAX_THREAD_VECTORS)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%u parts are too few for a head size of %u", parts,
                       size);
    const uint32_t columns = TILE_THREADS / parts;
    const uint32_t token_bytes = 32 * parts * thread_vectors + 4 * (columns + 1 + TILE_THREADS);
    const uint32_t fitting = ak_floor_power_of_two(PORTABLE_LOCAL_BYTES / token_bytes);
    const uint32_t stage_tokens = value_of(design, AK_LINEAR_STAGE_TOKENS, fitting);
    design->strip_columns = columns - 1;

    /* The most iterations that one token can cost a thread, if the driver unrolls nothing. */
    const uint32_t loop_limit = base->target->profile.max_loop_iterations;
    const uint32_t token_loops = 2 * (thread_vectors + parts) + 16;
    design->launch_tokens =
        loop_limit ? AK_MAX(AK_MIN(loop_limit / token_loops, LAUNCH_TOKENS), 1) : LAUNCH_TOKENS;
    ak_spec_define(spec, "PARTS", parts);
    ak_spec_define(spec, "THREAD_VECTORS", thread_vectors);
    ak_spec_define(spec, "STAGE_TOKENS", stage_tokens);
    return ak_target_check_group(base->target, TILE_THREADS, stage_tokens * token_bytes);
}

ak_status ak_linear_design_complete(ak_design *base)
{
    ak_linear_design *design = (ak_linear_design *)base;
    const bool is_chunked = ak_linear_is_chunked(design);
    uint32_t index = 0;
    ak_program_spec *spec = ak_design_add_program(
        base, is_chunked ? "linear-attention-chunked" : "linear-attention-cumsum",
        is_chunked ? "runtime/ops/linear/kernels/linear_chunked.h"
                   : "runtime/ops/linear/kernels/linear_cumsum.h",
        LINEAR_VIEW_COUNT, sizeof(linear_args), &index);
    spec->group_threads = TILE_THREADS;
    ak_spec_define(spec, "DTYPE", design->desc.dtype);
    ak_spec_define(spec, "MASK_DTYPE", 0);
    AK_TRY(is_chunked ? design_chunked(design, spec) : design_cumsum(design, spec));
    if (base->variant->find_dtypes)
        AK_TRY(ak_linear_add_matrix_programs(design));

    const ak_linear_layout layout =
        ak_linear_lay_out(design, design->desc.max_batch, design->desc.max_length);
    base->workspace_bytes = ak_saturating_add(layout.all_slot_bytes, layout.all_row_bytes);
    if (base->workspace_bytes > INT64_MAX)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "max_batch %u and max_length %u need a workspace beyond 2^63 bytes",
                       design->desc.max_batch, design->desc.max_length);
    return AK_OK;
}
