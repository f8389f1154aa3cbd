/* The parts of `fit` that need no device: the model, its config.json, the budget, the answer. */
#include "fit/fit.h"
#include "support/failure.h"
#include "support/scratch.h"
#include "support/system.h"
#include "support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GIB (UINT64_C(1) << 30)
#define SMALL                                                                             \
    "\"model_type\": \"mixtral\", \"num_hidden_layers\": 6, \"num_attention_heads\": 4, " \
    "\"hidden_size\": 128, \"num_key_value_heads\": 4"

static fit_model model_of(scratch *place, const char *config)
{
    fit_model read;
    if (!fit_model_create(
            &read, &(model_options){.config = scratch_write(place, "config.json", config)})) {
        fail_msg("%s", failure_message());
    }
    return read;
}

/* A letter for each layer: Global or Windowed. */
static void expect_layers(const fit_model *read, const char *kinds, int left, int right)
{
    assert_int_equal(read->is.layer_count, strlen(kinds));
    for (size_t layer = 0; layer < read->is.layer_count; layer++) {
        assert_int_equal(mixer_has_window(&read->is.layers[layer].is) ? 'W' : 'G', kinds[layer]);
    }
    assert_int_equal(fit_model_summary(read).window_left, left);
    assert_int_equal(fit_model_summary(read).window_right, right);
}

static void the_default_is_modernbert_large(void **state)
{
    fit_model usual;
    assert_true(fit_model_create(&usual, &(model_options){0}));
    expect_layers(&usual, "GWWGWWGWWGWWGWWGWWGWWGWWGWWG", 64, 64);
    assert_true(fabs(usual.is.parameters / 395e6 - 1) < 0.005);
    memory_estimate kept = model_estimate(&usual, 10, false);
    assert_true(kept.activation_bytes == 10.0 * 28 * 2 * (4 * 1024 + 4 * 2624));
    assert_true(kept.logit_bytes == 10.0 * 50368 * 6);
    assert_true(model_estimate(&usual, 10, true).activation_bytes ==
                10.0 * 2 * (32 * 1024 + 4 * 2624));

    fit_model read = model_of(
        *state,
        "{\"model_type\": \"modernbert\", \"num_hidden_layers\": 28, \"num_attention_heads\": 16,"
        "\"hidden_size\": 1024, \"intermediate_size\": 2624, \"vocab_size\": 50368,"
        "\"local_attention\": 128, \"global_attn_every_n_layers\": 3, \"torch_dtype\": "
        "\"float32\"}");
    expect_layers(&read, "GWWGWWGWWGWWGWWGWWGWWGWWGWWG", 64, 64);
    assert_true(read.is.parameters == usual.is.parameters);
    assert_true(!fit_model_summary(&read).causal && read.dtype == AK_BF16 && read.stored_as_f32);
}

static void options_change_the_window_of_any_config(void **state)
{
    static const char all_global[] =
        "{" SMALL ", \"num_hidden_layers\": 2, \"layer_types\": [\"full_attention\", "
        "\"full_attention\"]}";
    static const char alternating[] =
        "{" SMALL ", \"sliding_window\": 32, \"model_type\": \"gemma2\"}";
    const model_options window = {.window = {{true, .whole = 9}, {true, .whole = 0}}};
    model_options every_other = window;
    every_other.global_every = (option_value){true, .whole = 2};
    const struct {
        const char *config;
        model_options options;
        const char *kinds;
        int left, right;
    } rows[] = {
        {all_global, window, "WW", 9, 0},
        {all_global, every_other, "GW", 9, 0},
        {alternating, window, "WGWGWG", 9, 0},
        {alternating, {.bidirectional = true}, "WGWGWG", 31, 31},
    };
    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        fit_model read;
        model_options options = rows[index].options;
        options.config = scratch_write(*state, "config.json", rows[index].config);
        assert_true(fit_model_create(&read, &options));
        expect_layers(&read, rows[index].kinds, rows[index].left, rows[index].right);
    }
}

static void reads_other_names_and_sizes(void **state)
{
    fit_model read = model_of(*state, "{\"model_type\": \"gpt_bigcode\", \"n_layer\": 3, "
                                      "\"n_head\": 2.0, \"n_embd\": \"80\", \"n_inner\": null, "
                                      "\"dtype\": \"float16\"}");
    mixer first = fit_model_summary(&read);
    assert_true(read.is.layer_count == 3 && first.head_size == 40 && first.kv_heads == 1);
    assert_true(read.is.intermediate_size == 320 && !read.is.gated_mlp && read.dtype == AK_F16);
    read = model_of(*state, "{\"model_type\": \"deepseek_v3\"}");
    first = fit_model_summary(&read);
    assert_true(first.head_size == 192 && first.value_head_size == 128 && first.kv_heads == 128);
    assert_true(read.is.expert_count == 256 && read.is.active_expert_count == 8);
    assert_true(fabs(read.is.parameters / 671e9 - 1) < 0.005);
}

static void reads_a_file_however_it_was_saved(void **state)
{
    scratch *place = *state;
    static const char config[] =
        "{\r\n\"limit\": [-Infinity, NaN], \"note\": \"a \\\"NaN\",\r\n" SMALL "}\r\n";
    assert_string_equal(model_of(place, config).is.name, "mixtral");
    assert_int_equal(model_of(place, "\xef\xbb\xbf{" SMALL "}").is.layer_count, 6);
    for (size_t big_endian = 0; big_endian < 2; big_endian++) {
        uint8_t wide[2 * sizeof config] = {big_endian ? 0xfe : 0xff, big_endian ? 0xff : 0xfe};
        for (size_t at = 0; config[at]; at++) {
            wide[2 + 2 * at + big_endian] = (uint8_t)config[at];
        }
        assert_true(system_write_file(scratch_path(place, "config.json"),
                                      &(byte_span){wide, sizeof wide}, 1));
        fit_model read;
        assert_true(fit_model_create(&read, &(model_options){.config = place->directory}));
        assert_int_equal(read.is.hidden_size, 128);
    }
}

static void names_what_is_wrong_with_a_config(void **state)
{
    static const char *const faults[][2] = {
        {"", "it is empty"},
        {"{\n" SMALL ",\n}", "line 3"},
        {"[1]", "not a JSON object"},
        {"{\"hidden_size\": 64}", "no model_type"},
        {"{" SMALL ", \"head_dim\": 2.5}", "head_dim has 2.5"},
        {"{" SMALL ", \"head_dim\": 577}", "577"},
        {"{" SMALL ", \"num_hidden_layers\": -1}", "num_hidden_layers has -1"},
        {"{" SMALL ", \"num_hidden_layers\": 513}", "513"},
        {"{" SMALL ", \"num_key_value_heads\": 3}", "not a multiple"},
        {"{\"model_type\": \"mamba2\"}", "all its layers are recurrent"},
        {"{" SMALL ", \"layer_types\": [\"full_attention\"]}", "each layer"},
        {"{" SMALL ", \"num_hidden_layers\": 1, \"layer_types\": [\"mamba\"]}", "mamba"},
    };
    for (size_t index = 0; index < COUNT_OF(faults); index++) {
        fit_model read;
        assert_false(fit_model_create(
            &read,
            &(model_options){.config = scratch_write(*state, "bad.json", faults[index][0])}));
        if (!strstr(failure_message(), faults[index][1]) ||
            !strstr(failure_message(), "bad.json")) {
            fail_msg("\"%s\" does not mention \"%s\"", failure_message(), faults[index][1]);
        }
    }
}

static void shared_memory_bounds_the_budget(void **state)
{
    (void)state;
    ak_device_info device = {.kind = AK_DEVICE_DISCRETE, .memory_bytes = 80 * GIB};
    fit_settings greedy = {.memory_limit = {true, 999 * GIB}, .reserve = {true, 0}};
    fit_settings modest = {.memory_limit = {true, 4 * GIB}, .reserve = {true, GIB}};
    assert_int_equal(fit_budget_of(&device, &(fit_settings){0}, GIB).bytes, 76 * GIB);
    assert_int_equal(fit_budget_of(&device, &greedy, GIB).bytes, 80 * GIB);
    device.flags = AK_DEVICE_UNIFIED_MEMORY;
    assert_int_equal(fit_budget_of(&device, &greedy, 10 * GIB).bytes, 9 * GIB - GIB / 4);
    assert_int_equal(fit_budget_of(&device, &modest, 10 * GIB).bytes, 3 * GIB);
    assert_int_equal(fit_budget_of(&device, &modest, GIB / 4).bytes, 0);
}

static void a_containers_limit_bounds_the_available_memory(void **state)
{
    scratch *place = *state;
    text command = {0};
    text_add(&command, "mkdir -p");
    text_add_shell_word(&command, scratch_path(place, "proc/self"));
    text_add_shell_word(&command, scratch_path(place, "sys/fs/cgroup/job/task"));
    assert_int_equal(system(text_string(&command)), 0);
    text_free(&command);
    scratch_write(place, "proc/meminfo", "MemFree: 1 kB\nMemAvailable:    9000 kB\n");
    scratch_write(place, "proc/self/cgroup", "0::/job/task\n");
    scratch_write(place, "sys/fs/cgroup/job/task/memory.max", "max\n");
    assert_int_equal(system_available_memory_under(place->directory), 9000 * 1024);
    scratch_write(place, "sys/fs/cgroup/job/memory.max", "5000\n");
    scratch_write(place, "sys/fs/cgroup/job/memory.current", "3000\n");
    scratch_write(place, "sys/fs/cgroup/job/memory.stat", "anon 7\ninactive_file 500\n");
    assert_int_equal(system_available_memory_under(place->directory), 2500);
}

static void the_answer_follows_the_tightest_bound(void **state)
{
    (void)state;
    fit_report *report = allocate(1, sizeof *report);
    assert_true(fit_model_create(&report->model, &(model_options){0}));
    report->device.max_allocation_bytes = UINT64_MAX;
    report->run_count = 1;
    memory_estimate one = model_estimate(&report->model, 1, false);
    uint64_t token_bytes = (uint64_t)(one.activation_bytes + one.logit_bytes) + 300;
    fit_run *run = &report->runs[0];
    run->request = (microbatch_request){.model = &report->model, .shape = {2, 50}};
    run->result =
        (microbatch_result){.peak_bytes = 30064,
                            .workspace_bytes = 64,
                            .largest_tensor_bytes = 1000,
                            .room_bytes = (uint64_t)one.state_bytes + 64 + 100 * token_bytes};
    assert_true(fit_run_fits(run));
    assert_int_equal(fit_checkpoint_tokens(report), 100);
    run->result.room_bytes--;
    assert_false(fit_run_fits(run));
    assert_int_equal(fit_checkpoint_tokens(report), 99);
    report->device.max_allocation_bytes = 505;
    assert_int_equal(fit_checkpoint_tokens(report), 50);
    run->result.room_bytes = 1;
    assert_int_equal(fit_checkpoint_tokens(report), 0);
    free(report);
}

static void sees_nan_and_infinity_in_every_type(void **state)
{
    (void)state;
    static const double lasts[] = {-65000, INFINITY, -INFINITY, NAN};
    for (ak_dtype dtype = AK_F32; dtype <= AK_BF16; dtype++) {
        for (size_t index = 0; index < COUNT_OF(lasts); index++) {
            uint8_t bytes[3 * sizeof(float)];
            element_type_of(dtype)->encode((const double[]){0, 1, lasts[index]}, 3, bytes);
            assert_int_equal(elements_are_finite(dtype, bytes, (size_t)element_bytes(dtype, 3)),
                             index == 0);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_default_is_modernbert_large),
        scratch_test(options_change_the_window_of_any_config),
        scratch_test(reads_other_names_and_sizes),
        scratch_test(reads_a_file_however_it_was_saved),
        scratch_test(names_what_is_wrong_with_a_config),
        cmocka_unit_test(shared_memory_bounds_the_budget),
        scratch_test(a_containers_limit_bounds_the_available_memory),
        cmocka_unit_test(the_answer_follows_the_tightest_bound),
        cmocka_unit_test(sees_nan_and_infinity_in_every_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
