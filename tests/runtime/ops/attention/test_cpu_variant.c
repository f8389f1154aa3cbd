/* Where the cpu variant is chosen, and how its tiles follow the processor. */
#include "ops/attention/backward.h"
#include "support/expect.h"

static ak_target cpu_with(uint32_t vector_lanes)
{
    return (ak_target){
        .facts = {.api = AK_API_OPENCL,
                  .kind = AK_DEVICE_SOFTWARE,
                  .max_group_threads = 1024,
                  .vector_lanes = vector_lanes},
        .profile = {.compute_units = 2, .gflops = 1, .matrix_gflops = 1, .gigabytes_per_second = 1},
    };
}

static char settled[AK_REASON_BYTES];

static ak_status design_prefill(uint32_t vector_lanes, uint32_t head_size, const char *tunables)
{
    const ak_target target = cpu_with(vector_lanes);
    ak_attention_design design = {
        .base = {.target = &target, .variant = &ak_attention_cpu_variant},
        .desc = {.dtype = AK_F32,
                 .head_count = 1,
                 .kv_head_count = 1,
                 .head_size = head_size,
                 .value_head_size = head_size,
                 .min_q_len = 100,
                 .max_q_len = 100,
                 .max_kv_len = 100},
    };
    expect_ok(ak_tunables_parse(design.base.variant, tunables, &design.base.values));
    const ak_status status = ak_attention_design_complete(&design);
    ak_tunables_format(design.base.variant, &design.base.values, settled, sizeof settled);
    return status;
}

static void tiles_follow_the_vectors_and_the_head_size(void **state)
{
    (void)state;
    static const struct {
        uint32_t vector_lanes, head_size;
        const char *tunables;
    } rows[] = {
        {0, 128, "lanes=4,row_vectors=4,block=4,keys=64"},
        {4, 128, "lanes=4,row_vectors=4,block=4,keys=64"},
        {8, 128, "lanes=8,row_vectors=3,block=4,keys=64"},
        {16, 128, "lanes=16,row_vectors=4,block=4,keys=64"},
        {64, 128, "lanes=16,row_vectors=4,block=4,keys=64"},
        {16, 256, "lanes=16,row_vectors=2,block=4,keys=64"},
        {16, AK_MAX_HEAD_SIZE, "lanes=16,row_vectors=1,block=8,keys=64"},
    };
    for (size_t i = 0; i < AK_COUNT(rows); i++) {
        expect_ok(design_prefill(rows[i].vector_lanes, rows[i].head_size, ""));
        assert_string_equal(settled, rows[i].tunables);
    }
}

static void tiles_too_large_for_a_stack_are_refused(void **state)
{
    (void)state;
    expect_ok(design_prefill(16, AK_MAX_HEAD_SIZE, "row_vectors=3"));
    expect_error(design_prefill(16, AK_MAX_HEAD_SIZE, "row_vectors=4"), AK_ERROR_UNSUPPORTED,
                 "private memory");
}

/* Its tiles are twice as large, and must fit with every feature, or `portable` would take over. */
static void backward_takes_the_widest_heads(void **state)
{
    (void)state;
    for (uint32_t lanes = 4; lanes <= 16; lanes *= 2) {
        const ak_target target = cpu_with(lanes);
        ak_backward_design design = {
            .base = {.target = &target, .variant = &ak_backward_cpu_variant},
            .desc = {.flags = AK_ATTENTION_MASK_GRADIENT,
                     .dtype = AK_F32,
                     .mask_dtype = AK_F32,
                     .head_count = 1,
                     .kv_head_count = 1,
                     .head_size = AK_MAX_HEAD_SIZE,
                     .value_head_size = AK_MAX_HEAD_SIZE,
                     .max_q_len = 100,
                     .max_kv_len = 100},
        };
        expect_ok(ak_backward_design_complete(&design));
        assert_int_equal(design.base.programs[design.mask_tiling.program_index].group_threads, 1);
    }
}

static const char *first_choice(const ak_target *target, ak_operation operation)
{
    const ak_variant *order[AK_MAX_VARIANTS];
    bool is_preferred = false;
    const uint32_t count = ak_target_rank_variants(target, operation, AK_F32, 64, AK_TUNING_PREFILL,
                                                   order, &is_preferred);
    for (uint32_t i = 0; i < count; i++)
        if (ak_target_check_variant(target, order[i]) == AK_OK)
            return order[i]->name;
    return "";
}

static void only_opencl_cpus_choose_it(void **state)
{
    (void)state;
    static const ak_operation operations[] = {AK_OP_ATTENTION, AK_OP_ATTENTION_BACKWARD};
    for (size_t i = 0; i < AK_COUNT(operations); i++) {
        ak_target target = cpu_with(8);
        assert_string_equal(first_choice(&target, operations[i]), "cpu");
        target.facts.kind = AK_DEVICE_INTEGRATED;
        assert_string_equal(first_choice(&target, operations[i]), "portable");
        target = cpu_with(8);
        target.facts.api = AK_API_VULKAN;
        assert_string_equal(first_choice(&target, operations[i]), "portable");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_follow_the_vectors_and_the_head_size),
        cmocka_unit_test(tiles_too_large_for_a_stack_are_refused),
        cmocka_unit_test(backward_takes_the_widest_heads),
        cmocka_unit_test(only_opencl_cpus_choose_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
