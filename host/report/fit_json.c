#include "files/json_file.h"
#include "fleet/fleet.h"
#include "report/fit.h"
#include "report/model.h"

#include <inttypes.h>
#include <math.h>

static void add_model(cJSON *root, const fit_model *trained)
{
    const model *is = &trained->is;
    mixer summary = fit_model_summary(trained);
    const struct {
        const char *key;
        int64_t value;
    } numbers[] = {{"layers", is->block_count},
                   {"heads", summary.heads},
                   {"kv_heads", summary.kv_heads},
                   {"head_size", summary.head_size},
                   {"value_head_size", summary.value_head_size},
                   {"hidden_size", is->hidden_size},
                   {"intermediate_size", is->intermediate_size},
                   {"vocab_size", is->vocab_size},
                   {"experts", is->expert_count},
                   {"active_experts", is->active_expert_count},
                   {"window_left", summary.window_left},
                   {"window_right", summary.window_right}};
    cJSON *object = cJSON_AddObjectToObject(root, "model");
    json_add_text(object, "name", is->name);
    for (size_t index = 0; index < COUNT_OF(numbers); index++) {
        json_add_real(object, numbers[index].key, (double)numbers[index].value);
    }
    json_add_text(object, "dtype", element_type_of(trained->dtype)->name);
    cJSON_AddBoolToObject(object, "causal", summary.causal);
    cJSON_AddBoolToObject(object, "gated_mlp", is->gated_mlp);
    cJSON_AddBoolToObject(object, "tied_embeddings", is->tied_embeddings);
    json_add_real(object, "softcap", summary.softcap);
    json_add_real(object, "parameters", is->parameters);
    cJSON *windowed = cJSON_AddArrayToObject(object, "windowed_layers");
    for (size_t index = 0; index < is->layer_count; index++) {
        if (mixer_has_window(&is->layers[index].is)) {
            cJSON_AddItemToArray(windowed, cJSON_CreateNumber(is->layers[index].block));
        }
    }
    if (!fit_model_is_uniform(trained)) {
        cJSON_AddItemToObject(object, "kinds", model_create_kinds(is));
    }
}

static void add_shape(cJSON *object, microbatch shape)
{
    json_add_count(object, "batch", (uint64_t)shape.batch);
    json_add_count(object, "length", (uint64_t)shape.length);
}

static double real_if(bool known, double value)
{
    return known ? value : NAN;
}

static void add_settings(cJSON *root, const fit_settings *settings)
{
    cJSON *object = cJSON_AddObjectToObject(root, "settings");
    cJSON *shapes = cJSON_AddArrayToObject(object, "shapes");
    for (size_t index = 0; index < settings->shape_count; index++) {
        add_shape(json_append_object(shapes), settings->shapes[index]);
    }
    json_add_real(object, "memory_limit_bytes",
                  real_if(settings->memory_limit.set, (double)settings->memory_limit.value));
    json_add_real(object, "reserve_bytes",
                  real_if(settings->reserve.set, (double)settings->reserve.value));
    json_add_text(object, "variant", settings->variant);
    const char *const optional[][2] = {{"disabled", settings->disabled},
                                       {"devices_checksum", settings->devices_checksum},
                                       {"tuning_checksum", settings->tuning_checksum}};
    for (size_t index = 0; index < COUNT_OF(optional); index++) {
        if (optional[index][1] && optional[index][1][0]) {
            json_add_text(object, optional[index][0], optional[index][1]);
        }
    }
}

/* What was asked, without the answers. */
static cJSON *create_question(const fit_report *report)
{
    cJSON *root = json_create_report("fit");
    cJSON *list = cJSON_CreateArray();
    cJSON_AddItemToObject(
        root, "device",
        cJSON_DetachItemViaPointer(list, json_append_device(list, &report->device)));
    cJSON_Delete(list);
    add_model(root, &report->model);
    add_settings(root, &report->settings);
    return root;
}

static void append_run(cJSON *list, const fit_run *run)
{
    const microbatch_result *result = &run->result;
    bool ran = !result->out_of_memory;
    cJSON *object = json_append_object(list);
    add_shape(object, run->request.shape);
    json_add_count(object, "tokens", (uint64_t)fit_run_tokens(run));
    json_add_text(object, "mode", fit_run_mode(run));
    cJSON_AddBoolToObject(object, "fits", fit_run_fits(run));
    cJSON_AddBoolToObject(object, "out_of_memory", result->out_of_memory);
    json_add_text(object, "reason", ran ? NULL : result->reason);
    json_add_count(object, "needed_bytes", result->needed_bytes);
    json_add_real(object, "seconds", real_if(ran, result->seconds));
    json_add_real(object, "peak_bytes", real_if(ran, (double)result->peak_bytes));
    cJSON_AddItemToObject(object, "finite",
                          ran ? cJSON_CreateBool(result->finite) : cJSON_CreateNull());
    json_add_real(object, "longest_submission_ms", real_if(ran, result->longest_submission_ms));
    json_add_text(object, "backward_variant", ran ? result->backward_variant : NULL);
    memory_estimate estimate = fit_run_estimate(run);
    cJSON *estimated = cJSON_AddObjectToObject(object, "estimated");
    json_add_real(estimated, "state_bytes", estimate.state_bytes);
    json_add_real(estimated, "activation_bytes", estimate.activation_bytes);
    json_add_real(estimated, "logit_bytes", estimate.logit_bytes);
    json_add_real(estimated, "total_bytes", estimate_total(estimate));
}

static void append_case(cJSON *list, const ak_device_info *device, const fit_run *run)
{
    const microbatch_result *result = &run->result;
    const char *status = result->finite ? "pass" : "fail";
    text name = {0};
    text_add(&name, "fit/%" PRId64 "x%" PRId64 "-%s", run->request.shape.batch,
             run->request.shape.length, fit_run_mode(run));
    cJSON *object = json_append_result(list, text_string(&name), device);
    json_add_text(object, "variant", result->variant);
    json_add_text(object, "status", result->out_of_memory ? "skip" : status);
    json_add_real(object, "ms", result->seconds * 1e3);
    text_free(&name);
}

bool fit_write_json(const fit_report *report, const ak_cache_info *cache, const char *path)
{
    cJSON *root = create_question(report);
    bool complete = fit_is_complete(report);
    cJSON_AddBoolToObject(root, "complete", complete);
    cJSON_AddBoolToObject(root, "finite", fit_is_finite(report));
    cJSON_AddBoolToObject(root, "reduced", report->reduced);
    json_add_real(root, "checkpoint_tokens",
                  complete ? (double)fit_checkpoint_tokens(report) : NAN);
    text shortfall = {0};
    fit_add_shortfall(&shortfall, report);
    json_add_text(root, "shortfall", complete ? shortfall.bytes : NULL);
    text_free(&shortfall);
    cJSON *budget = cJSON_AddObjectToObject(root, "budget");
    json_add_count(budget, "bytes", report->budget.bytes);
    json_add_count(budget, "limit_bytes", report->budget.limit_bytes);
    json_add_text(budget, "limited_by", report->budget.limited_by);
    json_add_count(budget, "reserve_bytes", report->budget.reserve_bytes);
    json_add_cache(root, cache);
    cJSON *runs = cJSON_AddArrayToObject(root, "runs");
    cJSON *cases = cJSON_AddArrayToObject(root, "cases");
    for (size_t index = 0; index < report->run_count; index++) {
        append_run(runs, &report->runs[index]);
        append_case(cases, &report->device, &report->runs[index]);
    }
    return json_write_report(root, path);
}

/* Through text, so that both sides hold their numbers alike. */
static cJSON *parse_question(const fit_report *report)
{
    cJSON *question = create_question(report);
    char *printed = cJSON_PrintUnformatted(question);
    cJSON *parsed = cJSON_Parse(printed);
    cJSON_free(printed);
    cJSON_Delete(question);
    return parsed;
}

static const cJSON *field_of(const cJSON *root, const char *key, const char *inner)
{
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(root, key);
    return inner ? cJSON_GetObjectItemCaseSensitive(item, inner) : item;
}

/* A device's id and a software device's memory can change from one day to the next. */
static bool asks_the_same(const fit_report *report, const cJSON *stored)
{
    static const char *const fields[][2] = {{"command"},
                                            {"schema"},
                                            {"version"},
                                            {"device", "name"},
                                            {"device", "backend"},
                                            {"device", "driver"},
                                            {"model"},
                                            {"settings"},
                                            {"device", "memory_bytes"}};
    cJSON *question = parse_question(report);
    bool same = true;
    for (size_t index = 0; index < COUNT_OF(fields) - device_is_software(&report->device) && same;
         index++) {
        const char *const *field = fields[index];
        same = cJSON_Compare(field_of(question, field[0], field[1]),
                             field_of(stored, field[0], field[1]), true) ||
               FAIL("its \"%s\" is different", field[0]);
    }
    cJSON_Delete(question);
    return same;
}

bool fit_read_answer(const fit_report *report, const char *path, fit_answer *answer)
{
    cJSON *stored = json_read_object(path);
    if (!stored) {
        return false;
    }
    double tokens = cJSON_GetNumberValue(field_of(stored, "checkpoint_tokens", NULL));
    bool complete = cJSON_IsTrue(field_of(stored, "complete", NULL)) && tokens >= 0 &&
                    tokens < 0x1p53 && cJSON_IsBool(field_of(stored, "finite", NULL)) &&
                    (size_t)cJSON_GetArraySize(field_of(stored, "runs", NULL)) ==
                        2 * report->settings.shape_count;
    bool usable = asks_the_same(report, stored) && (complete || FAIL("it is not complete"));
    if (usable) {
        *answer = (fit_answer){(int64_t)tokens, cJSON_IsTrue(field_of(stored, "finite", NULL)), ""};
        (void)snprintf(answer->shortfall, sizeof answer->shortfall, "%s",
                       json_text_at(stored, "shortfall"));
    }
    cJSON_Delete(stored);
    return usable;
}
