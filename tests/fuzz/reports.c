/* The command's JSON inputs: a model's config.json, and the reports of `bench` and `fit`. */
#include "fuzz/fuzz.h"
#include "report/bench.h"
#include "report/changes.h"
#include "report/fit.h"
#include "support/cases.h"

#include <stdlib.h>
#include <string.h>

static void write_config_seeds(void)
{
    static const char *const configs[] = {
        "{'model_type': 'llama', 'num_hidden_layers': 4, 'hidden_size': 256, 'vocab_size': 1000,"
        " 'num_attention_heads': 8, 'num_key_value_heads': 2, 'hidden_act': 'silu',"
        " 'torch_dtype': 'float16', 'sliding_window': 64, 'max_window_layers': 2,"
        " 'use_sliding_window': true, 'tie_word_embeddings': false}",
        "{'text_config': {'model_type': 'gemma3', 'n_layer': 2, 'n_head': '4', 'head_dim': 32,"
        " 'layer_types': ['full_attention', 'sliding_attention'], 'sliding_window': 8,"
        " 'attn_logit_softcapping': 50.0}, 'architectures': ['GemmaForCausalLM']}",
        "{'model_type': 'modernbert', 'n_layers': 6, 'n_heads': 2, 'dim': 64, 'n_inner': 96,"
        " 'local_attention': 128, 'global_attn_every_n_layers': 3, 'multi_query': true}",
        "{'num_layers': 3, 'num_heads': 2, 'qk_nope_head_dim': 128, 'qk_rope_head_dim': 64,"
        " 'v_head_dim': 128, 'n_routed_experts': 8, 'num_experts_per_tok': 2,"
        " 'sliding_window_pattern': 6, 'is_encoder_decoder': false}",
        "\xef\xbb\xbf{'limit': [-Infinity, NaN]}",
        "\xff\xfe"};
    for (size_t index = 0; index < COUNT_OF(configs); index++) {
        text config = {0};
        for (const char *at = configs[index]; *at; at++) {
            text_add(&config, "%c", *at == '\'' ? '"' : *at);
        }
        fuzz_write_seed_text(config.bytes);
        text_free(&config);
    }
}

/* A finished report of one shape. The caller frees it. */
static fit_report *fit_report_of(const char *config)
{
    fit_report *report = allocate(1, sizeof *report);
    *report = (fit_report){
        .settings = {.shapes = {{2, 64}}, .shape_count = 1},
        .device = {.id = "vulkan:0", .name = "chip", .driver = "1.0", .api = AK_API_VULKAN},
        .budget = {.bytes = 1 << 30, .limited_by = "the device"},
        .run_count = 2};
    if (!model_create(&report->model, &(model_options){.config = config})) {
        free(report);
        return NULL;
    }
    for (size_t index = 0; index < report->run_count; index++) {
        report->runs[index] = (fit_run){{&report->model, {2, 64}, index, NULL, 1 << 30},
                                        {.peak_bytes = 1 << 20, .seconds = 1, .finite = true}};
    }
    return report;
}

static void read_config(const char *path, byte_span contents)
{
    (void)contents;
    fit_report *report = fit_report_of(path);
    if (report) {
        const fit_model *model = &report->model;
        REQUIRE(model->layer_count > 0 && model->layer_count <= MAX_LAYERS);
        REQUIRE(model->kv_head_count > 0 && model->kv_head_count <= model->head_count);
        REQUIRE(model->head_size > 0 && model->value_head_size > 0 && model->hidden_size > 0);
        fit_print(report, fuzz_sink());
    } else {
        REQUIRE(strstr(failure_message(), path));
    }
    free(report);
}

static void write_resume_seeds(void)
{
    fit_report *report = fit_report_of(NULL);
    REQUIRE(report && fit_write_json(report, &(ak_cache_info){0}, fuzz_seed_path()));
    free(report);
}

static void read_resumed(const char *path, byte_span contents)
{
    (void)contents;
    fit_report *report = fit_report_of(NULL);
    fit_answer answer;
    if (fit_read_answer(report, path, &answer)) {
        text advice = {0};
        REQUIRE(answer.checkpoint_tokens >= 0);
        fit_add_advice(&advice, answer.checkpoint_tokens);
        text_free(&advice);
    } else {
        REQUIRE(*failure_message());
    }
    free(report);
}

static cJSON *create_bench_report(size_t row_count)
{
    static const test_case problem = ATTENTION("seed", SHAPE(1, 2, 2, 64, 64, 64), CAUSAL);
    static const selected_case which = {.name = "prefill/seed", .row = &problem};
    static fleet_device on = {
        .info = {.id = "vulkan:0", .name = "chip", .driver = "1.0", .api = AK_API_VULKAN}};
    bench_row rows[2] = {{.which = &which, .sized = problem, .time = {.ms = 1, .spread = 0.01}},
                         {.which = &which, .sized = problem, .time = {.ms = 3, .spread = 0.02}}};
    cJSON *report = json_create_report("bench");
    bench_add_to_report(report, &(device_bench){.on = &on, .rows = rows, .row_count = row_count},
                        "attnkit", "");
    return report;
}

static void write_compare_seeds(void)
{
    REQUIRE(json_write_report(create_bench_report(1), fuzz_seed_path()));
    REQUIRE(json_write_report(create_bench_report(2), fuzz_seed_path()));
}

static void compare(const cJSON *before, const cJSON *after)
{
    cJSON *changes = changes_find(before, after);
    changes_print(changes, fuzz_sink());
    exit_status status = changes_gate(changes, 1.5);
    REQUIRE(before != after || status != EXIT_TOO_SLOW);
    cJSON_Delete(changes);
}

static void read_compared(const char *path, byte_span contents)
{
    (void)contents;
    static cJSON *sound;
    sound = sound ? sound : create_bench_report(2);
    cJSON *report = changes_read_report(path);
    if (report) {
        compare(sound, report);
        compare(report, sound);
        compare(report, report);
    } else {
        REQUIRE(strstr(failure_message(), path));
    }
    cJSON_Delete(report);
}

const fuzz_target config_target = {"config", write_config_seeds, read_config, fuzz_mutate_json};
const fuzz_target resume_target = {"resume", write_resume_seeds, read_resumed, fuzz_mutate_json};
const fuzz_target compare_target = {"compare", write_compare_seeds, read_compared,
                                    fuzz_mutate_json};
