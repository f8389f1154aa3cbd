/* The attention planner, on the smallest device that Vulkan allows and with no driver. */
#include <math.h>

#include "ops/attention/backward.h"
#include "ops/attention/entry.h"
#include "ops/linear/plan.h"
#include "support/expect.h"

static const ak_target smallest = {
    .facts = {.api = AK_API_VULKAN,
              .max_group_threads = 128,
              .max_group_count = 65535,
              .local_memory_bytes = 16384},
    .profile = {.compute_units = 8, .gflops = 50, .matrix_gflops = 50, .gigabytes_per_second = 10},
};

static ak_attention_desc describe(uint32_t head_size, uint32_t min_q_len, uint32_t max_q_len,
                                  uint32_t max_kv_len)
{
    const ak_attention_desc given = {.struct_size = sizeof given,
                                     .dtype = AK_F16,
                                     .head_count = 8,
                                     .kv_head_count = 2,
                                     .head_size = head_size,
                                     .min_q_len = min_q_len,
                                     .max_q_len = max_q_len,
                                     .max_kv_len = max_kv_len,
                                     .max_query_count = 4ull * max_q_len};
    ak_attention_desc desc;
    expect_ok(ak_attention_read_desc(&given, &desc));
    return desc;
}

static ak_attention_design design_forward(const ak_target *target, ak_attention_desc desc)
{
    ak_attention_design design = {
        .base = {.target = target, .variant = &ak_attention_portable_variant}, .desc = desc};
    expect_ok(ak_attention_design_complete(&design));
    return design;
}

static void every_head_size_fits_the_smallest_device(void **state)
{
    (void)state;
    for (uint32_t size = 1; size <= AK_MAX_HEAD_SIZE; size++) {
        const ak_attention_design forward =
            design_forward(&smallest, describe(size, 1, 1000, 1000));
        ak_backward_design backward = {
            .base = {.target = &smallest, .variant = &ak_backward_portable_variant},
            .desc = forward.desc};
        expect_ok(ak_backward_design_complete(&backward));
        for (uint32_t i = 0; i < backward.base.program_count; i++) {
            assert_in_range(forward.base.programs[i].group_threads, 0, 128);
            assert_in_range(backward.base.programs[i].group_threads, 1, 128);
            assert_int_equal(forward.base.programs[i].subgroup_size +
                                 backward.base.programs[i].subgroup_size,
                             0);
        }
    }
}

typedef struct tally {
    const ak_attention_design *design;
    uint32_t next_tile, split_count, program_index;
    uint32_t group_count;
    double waves; /* each as long as its groups' share of a tile */
} tally;

/* Tiles must come once each and in order, and their splits must fit the workspace. */
static ak_status count_launch(void *user, const ak_launch *launch)
{
    tally *seen = user;
    if (seen->design->partial_bytes && launch->program_index == seen->design->merge_program_index)
        return AK_OK;
    attention_args args;
    memcpy(&args, launch->args, sizeof args);
    assert_int_equal(args.first_tile, seen->next_tile);
    const uint32_t split_groups = launch->group_count - args.whole_tiles;
    assert_int_equal(split_groups % args.split_count, 0);
    assert_true((uint64_t)split_groups * args.partial_rows * PARTIAL_BYTES(64) <=
                seen->design->partial_bytes);
    seen->next_tile += args.whole_tiles + split_groups / args.split_count;
    seen->split_count = args.split_count;
    seen->group_count += launch->group_count;
    const uint32_t filling =
        ak_attention_filling_groups(seen->design->base.target, &seen->design->tilings[AK_PREFILL]);
    seen->waves += ceil((double)args.whole_tiles / filling) +
                   ceil((double)split_groups / filling) / args.split_count;
    seen->program_index = launch->program_index;
    return AK_OK;
}

static tally schedule(const ak_attention_design *design, uint32_t batch, uint32_t q_len,
                      uint32_t kv_len)
{
    tally seen = {.design = design};
    const ak_attention_call call = {.batch_count = batch, .q_len = q_len, .kv_len = kv_len};
    expect_ok(ak_attention_schedule(design, &call, &(ak_launch_sink){count_launch, &seen}));
    return seen;
}

static void one_plan_prefills_and_decodes(void **state)
{
    (void)state;
    const ak_attention_design design = design_forward(&smallest, describe(64, 1, 1000, 8192));
    const ak_attention_tiling *prefill = &design.tilings[AK_PREFILL];
    const ak_attention_tiling *decode = &design.tilings[AK_DECODE];

    tally seen = schedule(&design, 3, 1000, 8192);
    assert_int_equal(seen.program_index, prefill->program_index);
    assert_int_equal(seen.next_tile, 3 * 2 * ((4 * 1000 + prefill->rows - 1) / prefill->rows));
    assert_int_equal(seen.split_count, 1);

    seen = schedule(&design, 1, 1, 8192);
    assert_int_equal(seen.program_index, decode->program_index);
    assert_int_equal(seen.next_tile, 2); /* one for each KV head */
    assert_int_equal(seen.split_count, 8 * decode->groups_per_unit / 2);
    assert_int_equal(schedule(&design, 1, 1, decode->step_keys).split_count, 1);
    assert_int_equal(schedule(&design, 500, 1, 8192).split_count, 1);
    assert_int_equal(schedule(&design, 0, 1, 8192).next_tile, 0);
}

static ak_attention_design design_brief(const ak_target *target, uint32_t min_q_len,
                                        const char *tunables)
{
    ak_attention_design design = {.base = {.target = target, .variant = &ak_attention_wmma_variant},
                                  .desc = describe(256, min_q_len, 1000, 65536)};
    expect_ok(ak_tunables_parse(design.base.variant, tunables, &design.base.values));
    expect_ok(ak_attention_design_complete(&design));
    return design;
}

static void a_brief_call_takes_the_small_tiles(void **state)
{
    (void)state;
    ak_target fast = smallest;
    fast.facts.local_memory_bytes = 65536;
    fast.facts.max_group_threads = 256;
    fast.profile.compute_units = 40;
    fast.profile.matrix_gflops = 100000;
    for (uint32_t min_q_len = 0; min_q_len <= 100; min_q_len += 100) {
        ak_attention_design design = design_brief(&fast, min_q_len, "decode_waves=2");
        const uint32_t large = design.tilings[AK_PREFILL].program_index;
        assert_int_not_equal(schedule(&design, 1, 100, 100).program_index, large);
        assert_int_equal(schedule(&design, 1, 100, 65536).program_index, large);
        assert_int_equal(schedule(&design, 10, 100, 10).program_index, large); /* a full device */
        design.base.splits = 1; /* then a sequence's result does not depend on the batch */
        assert_int_equal(schedule(&design, 1, 100, 100).program_index, large);
    }
    assert_int_equal(design_brief(&fast, 1000, "decode_waves=2").tilings[AK_DECODE].rows, 0);

    /* Tiles of half the rows gain nothing. */
    const ak_attention_design halves = design_brief(&fast, 0, "decode_waves=4");
    assert_int_equal(schedule(&halves, 1, 100, 100).program_index,
                     halves.tilings[AK_PREFILL].program_index);
    assert_int_equal(design_brief(&fast, 100, "decode_waves=4").tilings[AK_DECODE].rows, 0);
}

/* Whatever the number of queries, a long call has enough groups for nearly every compute unit. */
static void no_length_leaves_the_device_idle(void **state)
{
    (void)state;
    ak_target large = smallest;
    large.profile.compute_units = 120;
    const ak_attention_design design = design_forward(&large, describe(64, 1, 1024, 65536));
    for (uint32_t q_len = 1; q_len <= 1024; q_len++) {
        const tally seen = schedule(&design, 1, q_len, 65536);
        assert_in_range(seen.group_count, 108, UINT32_MAX);
    }
}

static void one_more_tile_never_adds_much_time(void **state)
{
    (void)state;
    ak_target large = smallest;
    large.profile.compute_units = 120;
    const ak_attention_design design = design_forward(&large, describe(64, 1, 16384, 1 << 18));
    const ak_attention_tiling *tiling = &design.tilings[AK_PREFILL];
    const uint32_t filling = ak_attention_filling_groups(&large, tiling);
    for (uint32_t tiles = filling / 4; tiles <= 2 * filling; tiles += 2) {
        const tally seen = schedule(&design, 1, tiles / 2 * tiling->rows / 4, 1 << 18);
        assert_true(seen.waves <= 1.2 * tiles / filling);
    }
}

static void a_loop_limit_splits_keys_in_a_workspace_that_ignores_the_queries(void **state)
{
    (void)state;
    ak_target limited = smallest;
    limited.profile.max_loop_iterations = 65535;
    const ak_attention_design few = design_forward(&limited, describe(64, 100, 100, 100000));
    const ak_attention_design many = design_forward(&limited, describe(64, 100, 100000, 100000));
    assert_int_equal(few.base.workspace_bytes, many.base.workspace_bytes);

    const ak_attention_tiling *tiling = &many.tilings[AK_PREFILL];
    const tally seen = schedule(&many, 2, 5000, 100000);
    assert_int_equal(seen.next_tile, 2 * 2 * ((4 * 5000 + tiling->rows - 1) / tiling->rows));
    assert_in_range((100000 / seen.split_count / tiling->step_keys + 1) * tiling->step_iterations,
                    1, 65535);
}

static void a_million_keys_keep_the_workspace_small(void **state)
{
    (void)state;
    ak_target limited = smallest;
    limited.profile.max_loop_iterations = 65535;
    for (uint32_t size = 32; size <= AK_MAX_HEAD_SIZE; size += 32) {
        const ak_attention_desc desc = describe(size, 0, AK_MAX_LENGTH, 1 << 20);
        assert_in_range(design_forward(&smallest, desc).base.workspace_bytes, 1, 48 << 20);
        assert_in_range(design_forward(&limited, desc).base.workspace_bytes, 1, 48 << 20);
    }
}

static void a_quantised_cache_has_its_mask_surveyed_as_f16_has(void **state)
{
    (void)state;
    ak_target fast = smallest;
    fast.profile.gflops = 1000000;
    ak_attention_desc desc = describe(128, 1, 1, 4096);
    desc.mask_dtype = AK_F16;
    const ak_attention_design plain = design_forward(&fast, desc);
    desc.k_dtype = desc.v_dtype = AK_Q4_0;
    const ak_attention_design small = design_forward(&fast, desc);
    uint32_t surveyed = 0;
    for (uint32_t keys = 64; keys <= 4096; keys += 64) {
        const bool is_surveyed =
            ak_attention_merits_survey(&plain, &plain.tilings[AK_DECODE], 1, keys);
        assert_int_equal(ak_attention_merits_survey(&small, &small.tilings[AK_DECODE], 1, keys),
                         is_surveyed);
        surveyed += is_surveyed;
    }
    assert_in_range(surveyed, 1, 63);
}

static void a_plan_that_only_prefills_needs_no_workspace(void **state)
{
    (void)state;
    const ak_attention_design design = design_forward(&smallest, describe(128, 4096, 4096, 4096));
    assert_int_equal(design.base.workspace_bytes, 0);
    assert_int_equal(design.base.program_count, 1);
}

static ak_status keep_launch(void *user, const ak_launch *launch)
{
    *(ak_launch *)user = *launch;
    return AK_OK;
}

static void each_run_of_heads_falls_from_its_longest_tile(void **state)
{
    (void)state;
    ak_target target = smallest;
    target.facts.api = AK_API_OPENCL;
    target.facts.max_group_threads = 256;
    target.facts.local_memory_bytes = 65536;
    ak_attention_design design = {
        .base = {.target = &target, .variant = &ak_attention_wmma_variant},
        .desc = describe(64, 8192, 8192, 8192)};
    design.desc.window_right = 0; /* causal */
    expect_ok(ak_attention_design_complete(&design));

    ak_launch launch = {0};
    const ak_attention_call call = {.batch_count = 2, .q_len = 8192, .kv_len = 8192};
    expect_ok(ak_attention_schedule(&design, &call, &(ak_launch_sink){keep_launch, &launch}));
    attention_args args;
    memcpy(&args, launch.args, sizeof args);
    assert_int_equal(args.run_columns, 1); /* one KV head has enough tiles to fill the device */
    assert_int_equal(launch.run_groups, args.row_tile_count);
    assert_true(launch.last_group_ns < launch.first_group_ns / 10);
    assert_false(launch.is_upper_bound);
}

static void tunings_hold_for_their_phase(void **state)
{
    (void)state;
    const ak_variant *variant = &ak_attention_portable_variant;
    const ak_tuning tunings[] = {
        {.variant = variant, .values = {{1, 1, 0}}},
        {.variant = variant, .phase = AK_TUNING_PREFILL, .values = {{2, 0, 0}}},
        {.variant = variant, .phase = AK_TUNING_SHORT, .values = {{0, 4, 0}}},
        {.variant = variant, .phase = AK_TUNING_DECODE, .values = {{0, 0, 8}}},
    };
    ak_target target = smallest;
    target.profile.tunings = tunings;
    target.profile.tuning_count = AK_COUNT(tunings);
    const uint32_t expected[][3] = {[AK_TUNING_PREFILL] = {2, 1, 8},
                                    [AK_TUNING_SHORT] = {1, 4, 8},
                                    [AK_TUNING_DECODE] = {1, 1, 8}};
    for (ak_tuning_phase phase = AK_TUNING_PREFILL; phase < AK_TUNING_PHASE_COUNT; phase++) {
        ak_tunable_values values = {{0}};
        ak_target_find_tuning(&target, variant, AK_F16, 64, phase, &values);
        assert_memory_equal(values.at, expected[phase], sizeof expected[phase]);
    }
}

static void bad_tunables_are_named(void **state)
{
    (void)state;
    const char *const rows[][2] = {
        {"row_threads=3", "a power of two"},
        {"row_threads=0", "from 1 to 64"},
        {"rows=4", "has no tunable \"rows\""},
        {"row_threads", "NAME=VALUE"},
        {"row_threads=4x", "row_threads is 4x"},
        {"row_threads=99999999999999999999", "from 1 to 64"},
    };
    ak_tunable_values values = {{0}};
    for (size_t i = 0; i < AK_COUNT(rows); i++)
        expect_error(ak_tunables_parse(&ak_attention_portable_variant, rows[i][0], &values),
                     AK_ERROR_INVALID, rows[i][1]);
    expect_error(ak_tunables_parse(&ak_linear_chunked_variant, "rows=4", &values), AK_ERROR_INVALID,
                 "it has none");
    char text[128];
    expect_ok(
        ak_tunables_parse(&ak_attention_portable_variant, "thread_keys=2, row_threads=4", &values));
    ak_tunables_format(&ak_attention_portable_variant, &values, text, sizeof text);
    assert_string_equal(text, "row_threads=4,thread_keys=2");
}

static void choices_have_words_and_keep_their_numbers(void **state)
{
    (void)state;
    const ak_variant *matrix = &ak_attention_matrix_variant;
    const char *const rows[][2] = {
        {"orientation=plain,elements=in_place,loops=full", "orientation=1,elements=1,loops=1"},
        {"orientation=transposed,elements=shared,loops=quick", "orientation=2,elements=2,loops=2"},
        {"loops=3, orientation=2", "orientation=2,loops=3"},
    };
    for (size_t i = 0; i < AK_COUNT(rows); i++) {
        ak_tunable_values values = {{0}};
        char text[128];
        expect_ok(ak_tunables_parse(matrix, rows[i][0], &values));
        ak_tunables_format(matrix, &values, text, sizeof text);
        assert_string_equal(text, rows[i][1]);
    }
    ak_tunable_values values = {{0}};
    expect_error(ak_tunables_parse(matrix, "loops=shared", &values), AK_ERROR_INVALID,
                 "loops is shared; it must be full, quick, or a whole number from 1 to 3");
    expect_error(ak_tunables_parse(matrix, "keys=lean", &values), AK_ERROR_INVALID,
                 "keys is lean; it must be a whole number");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_head_size_fits_the_smallest_device),
        cmocka_unit_test(one_plan_prefills_and_decodes),
        cmocka_unit_test(a_brief_call_takes_the_small_tiles),
        cmocka_unit_test(no_length_leaves_the_device_idle),
        cmocka_unit_test(one_more_tile_never_adds_much_time),
        cmocka_unit_test(a_loop_limit_splits_keys_in_a_workspace_that_ignores_the_queries),
        cmocka_unit_test(a_million_keys_keep_the_workspace_small),
        cmocka_unit_test(a_quantised_cache_has_its_mask_surveyed_as_f16_has),
        cmocka_unit_test(a_plan_that_only_prefills_needs_no_workspace),
        cmocka_unit_test(each_run_of_heads_falls_from_its_longest_tile),
        cmocka_unit_test(tunings_hold_for_their_phase),
        cmocka_unit_test(bad_tunables_are_named),
        cmocka_unit_test(choices_have_words_and_keep_their_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
