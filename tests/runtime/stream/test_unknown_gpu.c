/* Long calls on GPUs that devices.json does not know, planned and sliced as the library would. */
#include "ops/attention/entry.h"
#include "profile/profile.h"
#include "profile/record.h"
#include "stream/slice.h"
#include "support/expect.h"

/* The device takes `slowness` times what the planner estimates for the work that is really done. */
typedef struct simulation {
    ak_slice_limits limits;
    ak_slice_factors factors;
    double slowness, longest_ns, total_ns;
    uint32_t submission_count, split_count;
} simulation;

static ak_target target;

static ak_status take(void *user, const ak_launch *launch)
{
    simulation *run = user;
    attention_args args;
    memcpy(&args, launch->args, sizeof args);
    if (args.first_tile == 0 && args.whole_tiles == 0) /* and not only the last few tiles */
        run->split_count = args.split_count;
    for (ak_slice_work work = {.launch = launch};
         launch->program_index == 0 && work.first_group < launch->group_count;) {
        ak_slice_tally tally = {0};
        work.factors = run->factors;
        const uint32_t count = ak_slice_next(&run->limits, &tally, &work);
        ak_slice_add(&run->limits, &tally, &work, count);
        const double ns = tally.shares[0].nominal_ns * run->slowness;
        ak_slice_correct(&tally, tally.shares, ns, &run->factors);
        work.first_group += count;
        run->submission_count++;
        run->total_ns += ns;
        run->longest_ns = fmax(run->longest_ns, ns);
    }
    return AK_OK;
}

/* A causal prompt of 32 heads of 128, on a GPU with matrix units of that speed. */
static simulation prompt(uint32_t units, double real_gflops, uint32_t tokens, bool has_kv_lens)
{
    const ak_record *record = NULL;
    ak_profile_set *set = NULL;
    ak_preference preference;
    expect_ok(ak_record_find("gfx1201-vulkan", &record));
    target.facts = record->facts;
    target.facts.vendor_id = 0x1234;
    target.facts.compute_units = units;
    expect_ok(ak_profile_set_create(&set));
    expect_ok(ak_profile_resolve(set, &target.facts, &target.profile, &preference));
    assert_string_equal(target.profile.name, "default");

    const ak_attention_desc given = {.struct_size = sizeof given,
                                     .flags = AK_ATTENTION_CAUSAL,
                                     .dtype = AK_F16,
                                     .head_count = 32,
                                     .head_size = 128,
                                     .min_q_len = tokens,
                                     .max_q_len = tokens,
                                     .max_kv_len = tokens};
    ak_attention_design design = {
        .base = {.target = &target, .variant = &ak_attention_matrix_variant}};
    expect_ok(ak_tunables_parse(design.base.variant, "elements=shared", &design.base.values));
    expect_ok(ak_attention_read_desc(&given, &design.desc));
    expect_ok(ak_attention_design_complete(&design));

    simulation run = {.limits = {50e6, target.profile.compute_units, UINT16_MAX},
                      .factors = {1, 1},
                      .slowness = target.profile.matrix_gflops / real_gflops,
                      .split_count = 1};
    ak_attention_call call = {
        .batch_count = 1, .q_len = tokens, .kv_len = tokens, .kv_room = tokens};
    call.operands[VIEW_KV_LENS].buffer = has_kv_lens ? (ak_buffer *)&run : NULL;
    expect_ok(ak_attention_schedule(&design, &call, &(ak_launch_sink){take, &run}));
    ak_profile_release(&target.profile);
    ak_profile_set_destroy(set);
    return run;
}

static void a_fast_one_takes_few_submissions_and_no_splits(void **state)
{
    (void)state;
    static const uint32_t units[] = {0, 40, 128};
    for (size_t i = 0; i < AK_COUNT(units); i++) {
        for (uint32_t tokens = 4096; tokens <= 65536; tokens *= 2) {
            const simulation run = prompt(units[i], 25000, tokens, false);
            assert_int_equal(run.split_count, 1);
            assert_in_range(run.submission_count, 1, 3 + (uint64_t)(1.3 * run.total_ns / 50e6));
            assert_true(run.longest_ns < 60e6);
        }
    }
}

static void lengths_on_the_device_do_not_keep_it_from_learning(void **state)
{
    (void)state;
    assert_in_range(prompt(0, 25000, 8192, true).submission_count, 2, 5);
}

static void a_slow_one_stays_far_from_the_watchdog(void **state)
{
    (void)state;
    for (int has_kv_lens = 0; has_kv_lens < 2; has_kv_lens++) {
        const simulation run = prompt(0, 200, 8192, has_kv_lens);
        assert_true(run.longest_ns < 250e6);
        assert_true(run.total_ns / run.submission_count < 60e6);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fast_one_takes_few_submissions_and_no_splits),
        cmocka_unit_test(lengths_on_the_device_do_not_keep_it_from_learning),
        cmocka_unit_test(a_slow_one_stays_far_from_the_watchdog),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
