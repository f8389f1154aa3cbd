#include "ops/table.h"
#include "report/bench.h"

#include <math.h>
#include <string.h>

static void add_optional_text(cJSON *object, const char *key, const char *value)
{
    json_add_text(object, key, value && *value ? value : NULL);
}

static cJSON *list_of(cJSON *report, const char *key)
{
    cJSON *list = cJSON_GetObjectItemCaseSensitive(report, key);
    return list ? list : cJSON_AddArrayToObject(report, key);
}

static void add_spread(cJSON *object, double spread)
{
    json_add_real(object, "spread", spread);
    cJSON_AddBoolToObject(object, "noisy", spread_is_too_wide(spread));
}

/* A string, or null where the case ran as it is named. */
static cJSON *create_reduced_sizes(const test_case *row, const ak_device_info *device)
{
    if (!case_is_reduced(row, device_is_software(device))) {
        return cJSON_CreateNull();
    }
    text sizes = {0};
    case_add_reduced_sizes(&sizes, row);
    cJSON *made = cJSON_CreateString(text_string(&sizes));
    text_free(&sizes);
    return made;
}

static void add_timing(cJSON *object, const timing *time)
{
    json_add_real(object, "ms", time->ms);
    add_spread(object, time->spread);
    json_add_real(object, "min_ms", time->min_ms);
    json_add_real(object, "max_ms", time->max_ms);
    json_add_count(object, "samples", time->sample_count);
    json_add_count(object, "calls_per_sample", time->calls_per_sample);
}

static void add_ceilings(cJSON *device, const device_bench *bench)
{
    cJSON *all = cJSON_AddObjectToObject(device, "ceilings");
    for (ak_ceiling_kind kind = AK_CEILING_BANDWIDTH; kind <= AK_CEILING_MATRIX; kind++) {
        const ceiling_outcome *outcome = &bench->ceilings[kind];
        bool moves = kind == AK_CEILING_BANDWIDTH;
        cJSON *object = cJSON_AddObjectToObject(all, ceiling_name(kind));
        json_add_real(object, moves ? "gigabytes_per_second" : "tflops",
                      outcome->per_second / (moves ? 1e9 : 1e12));
        add_spread(object, outcome->spread);
        add_optional_text(object, "reason", outcome->reason);
    }
}

static void add_startup_run(cJSON *parent, const char *key, const startup_run *run)
{
    cJSON *object = cJSON_AddObjectToObject(parent, key);
    json_add_real(object, "ms", run->open_ms + run->plan_ms + run->first_call_ms);
    json_add_real(object, "open_ms", run->open_ms);
    json_add_real(object, "plan_ms", run->plan_ms);
    json_add_real(object, "first_call_ms", run->first_call_ms);
    json_add_count(object, "compiled", run->compiled_count);
}

static void add_startup(cJSON *device, const device_bench *bench)
{
    cJSON *object = cJSON_AddObjectToObject(device, "startup");
    if (!bench->startup_case) {
        json_add_text(object, "reason",
                      bench->startup_trouble[0] ? bench->startup_trouble : "skipped");
        return;
    }
    json_add_text(object, "case", bench->startup_case);
    cJSON_AddItemToObject(object, "reduced_to",
                          create_reduced_sizes(bench->rows[0].which->row, &bench->on->info));
    add_startup_run(object, "cold", &bench->started.cold);
    add_startup_run(object, "warm", &bench->started.warm);
    json_add_text(object, "driver_cache", bench->started.driver_cache);
    json_add_text(object, "driver_cache_switch", bench->started.driver_cache_switch);
}

static void add_lengths(cJSON *object, const char *key, const length_list *lengths)
{
    cJSON_AddItemToObject(object, key,
                          lengths->count > 0
                              ? cJSON_CreateIntArray(lengths->values, (int)lengths->count)
                              : cJSON_CreateNull());
}

/* The key of --round-up would be "round_up". */
static void add_option(cJSON *about, const option_spec *spec, const problem_options *options)
{
    char key[64];
    (void)snprintf(key, sizeof key, "%s", spec->name + 2);
    for (char *dash = strchr(key, '-'); dash; dash = strchr(dash, '-')) {
        *dash = '_';
    }
    const option_value *value = (const void *)((const char *)options + spec->offset);
    if (spec->type == OPTION_FLAG) {
        cJSON_AddBoolToObject(about, key, value->set);
    } else if (spec->type == OPTION_LAYOUT) {
        json_add_text(about, key, layout_name(options->layout));
    } else if (spec->type == OPTION_WINDOW) {
        json_add_real(about, "window_left", value[0].set ? (double)value[0].whole : NAN);
        json_add_real(about, "window_right", value[1].set ? (double)value[1].whole : NAN);
    } else if (spec->type == OPTION_WIDE) {
        json_add_count(about, key, value->wide);
    } else {
        bool is_whole = spec->type == OPTION_COUNT || spec->type == OPTION_OFFSET;
        double number = is_whole ? (double)value->whole : value->real;
        json_add_real(about, key, option_is_set(spec, options) ? number : NAN);
    }
}

static void add_problem(cJSON *object, const test_case *row)
{
    const case_shape *shape = &row->shape;
    cJSON *about = cJSON_AddObjectToObject(object, "problem");
    json_add_text(about, "operation", row->builder->operation->name);
    cJSON_AddBoolToObject(about, "backward", row->builder->operation->forward != NULL);
    json_add_text(about, "dtype", ak_dtype_name(case_dtype(row, 0)));
    json_add_text(about, "k_dtype", ak_dtype_name(case_dtype(row, row->k_dtype)));
    json_add_text(about, "v_dtype", ak_dtype_name(case_dtype(row, row->v_dtype)));
    json_add_count(about, "batch", (uint64_t)shape->batch);
    json_add_count(about, "heads", (uint64_t)shape->head_count);
    json_add_count(about, "kv_heads", (uint64_t)shape->kv_head_count);
    json_add_count(about, "q_len", (uint64_t)shape->q_len);
    json_add_count(about, "kv_len", (uint64_t)shape->kv_len);
    json_add_count(about, "head_size", (uint64_t)shape->head_size);
    json_add_count(about, "value_head_size",
                   (uint64_t)(row->value_head_size ? row->value_head_size : shape->head_size));
    add_lengths(about, "q_lens", &row->q_lens);
    add_lengths(about, "kv_lens", &row->kv_lens);
    json_add_real(about, "page_size", row->page_size ? (double)row->page_size : NAN);
    json_add_text(about, "mask_dtype", ak_dtype_name(row->mask_dtype));
    cJSON_AddBoolToObject(about, "alibi", (row->flags & CASE_ALIBI) != 0);
    cJSON_AddBoolToObject(about, "sinks", (row->flags & CASE_SINKS) != 0);
    /* Every operation's entry has the options of --shape. */
    const option_spec *table = shape_builder->operation->options;
    problem_options options = row->options;
    if (row->builder->operation->options != table) {
        memset(options.own, 0, sizeof options.own);
    }
    for (const option_spec *spec = table; spec->name; spec++) {
        if ((spec->flags & OPTION_IN_SCHEMA_1) || option_is_set(spec, &options)) {
            add_option(about, spec, &options);
        }
    }
}

static void describe_rival(cJSON *about, const baseline_outcome *rival)
{
    add_optional_text(about, "name", rival->name);
    json_add_text(about, "status", baseline_status_name(rival->status));
    add_optional_text(about, "reason", rival->reason);
    add_timing(about, &rival->time);
    json_add_real(about, "peak_bytes", rival->peak_bytes ? (double)rival->peak_bytes : NAN);
}

static void add_baseline(cJSON *object, const bench_row *row)
{
    const baseline_outcome *plain = &row->plain;
    json_add_real(object, "speedup", plain->time.ms / row->time.ms);
    for (const baseline_outcome *peer = row->peers; peer < row->peers + COUNT_OF(row->peers);
         peer++) {
        if (peer->status != BASELINE_NONE) {
            describe_rival(json_append_object(list_of(object, "peers")), peer);
        }
    }
    if (plain->status == BASELINE_NONE) {
        cJSON_AddNullToObject(object, "baseline");
        return;
    }
    describe_rival(cJSON_AddObjectToObject(object, "baseline"), plain);
}

static void add_figures(cJSON *object, const device_bench *bench, const bench_row *row)
{
    ak_ceiling_kind bound = AK_CEILING_BANDWIDTH;
    double share = bench_ceiling_share(bench, row, &bound);
    json_add_real(object, "limit_fraction", row->checked.worst_fraction);
    json_add_real(object, "operations", row->operation_count);
    json_add_count(object, "bytes", row->moved_bytes);
    json_add_real(object, "tflops",
                  row->operation_count > 0 ? row->operation_count / row->time.ms / 1e9 : NAN);
    json_add_real(object, "gigabytes_per_second", (double)row->moved_bytes / row->time.ms / 1e6);
    json_add_text(object, "ceiling", isfinite(share) ? ceiling_name(bound) : NULL);
    json_add_real(object, "ceiling_fraction", share);
    cJSON_AddBoolToObject(object, "above_ceiling", share > 1);
    json_add_count(object, "essential_bytes", row->essential_bytes);
    json_add_real(object, "peak_bytes", row->peak_bytes ? (double)row->peak_bytes : NAN);
    json_add_real(object, "record_us", row->host.record_us);
    json_add_real(object, "latency_ms", row->host.latency_ms);
    json_add_count(object, "input_copies", row->input_copies);
    cJSON_AddBoolToObject(object, "steady_clocks", row->clocks_were_steady);
    add_baseline(object, row);
}

static void add_command(cJSON *object, const bench_row *row, bool is_foreign, const char *program,
                        const char *rerun_arguments)
{
    const char *variant = json_text_at(object, "variant");
    text command = {0};
    text_add_shell_word(&command, program);
    bool needs_full = row->was_lost && !(row->sized.flags & CASE_TIMED) &&
                      !glob_matches("own/*", row->which->name);
    if (is_foreign) {
        text_add(&command, " bench%s --filter",
                 glob_matches("own/*", row->which->name) ? "" : " --full");
    } else {
        text_add(&command, " %s%s --device %s%s%s --filter", row->was_lost ? "bench" : "check",
                 needs_full ? " --full" : "", json_text_at(object, "selector"),
                 *variant ? " --variant " : "", variant);
    }
    text_add_shell_word(&command, json_text_at(object, "name"));
    text_add(&command, "%s", rerun_arguments);
    json_add_text(object, "reproduce", text_string(&command) + 1);
    text_free(&command);
}

void bench_add_to_report(cJSON *report, const device_bench *bench, const char *program,
                         const char *rerun_arguments)
{
    const ak_device_info *info = &bench->on->info;
    cJSON *device = json_append_device(list_of(report, "devices"), info);
    if (device_is_foreign(info)) {
        cJSON_AddTrueToObject(device, "foreign");
    }
    add_ceilings(device, bench);
    add_startup(device, bench);
    for (const bench_row *row = bench->rows; row < bench->rows + bench->row_count; row++) {
        case_status status = row->checked.status;
        cJSON *object = json_append_result(list_of(report, "cases"), row->which->name, info);
        add_optional_text(object, "variant", row->variant);
        add_optional_text(object, "tunables", row->tunables);
        add_optional_text(object, "passed_over", row->passed_over);
        json_add_text(object, "status", case_status_name(status));
        add_optional_text(object, "reason", row->checked.message);
        cJSON_AddBoolToObject(object, "reduced",
                              case_is_reduced(row->which->row, device_is_software(info)));
        cJSON_AddItemToObject(object, "reduced_to", create_reduced_sizes(row->which->row, info));
        if (row->checked.note[0]) {
            json_add_text(object, "note", row->checked.note);
        }
        add_problem(object, &row->sized);
        add_timing(object, &row->time);
        if (status == STATUS_PASS) {
            add_figures(object, bench, row);
        } else if (status != STATUS_SKIP) {
            add_command(object, row, device_is_foreign(info), program, rerun_arguments);
        }
    }
}

static void add_class(cJSON *report, const tuned_class *tuned, const ak_device_info *device)
{
    const tuning_class *group = &tuned->group;
    cJSON *object = json_append_result(list_of(report, "classes"), group->name, device);
    cJSON *timed = cJSON_AddArrayToObject(object, "timed_on");
    cJSON *sizes = cJSON_AddArrayToObject(object, "reduced_to");
    for (size_t index = 0; index < group->timed_case_count; index++) {
        cJSON_AddItemToArray(timed, cJSON_CreateString(group->cases[index].name));
        cJSON_AddItemToArray(sizes, create_reduced_sizes(&group->cases[index], device));
    }
    json_add_text(object, "variant", tuned->pick ? tuned->pick->options.variant : NULL);
    json_add_text(object, "tunables", tuned->pick ? tuned->pick->options.tunables : NULL);
    cJSON_AddBoolToObject(object, "saved", tuned->is_saved);
    add_optional_text(object, "reason", tuned->reason);
    cJSON *cases = list_of(report, "cases");
    for (size_t index = 0; index < group->candidate_count; index++) {
        const candidate *entry = &group->candidates[index];
        cJSON *item = json_append_result(cases, group->name, device);
        json_add_text(item, "variant", entry->options.variant);
        json_add_text(item, "tunables", entry->options.tunables);
        json_add_text(item, "status", case_status_name(entry->verdict.status));
        json_add_real(item, "ms", entry->time.ms);
        add_spread(item, entry->time.spread);
        cJSON_AddBoolToObject(item, "present", entry->is_present_choice);
        cJSON_AddBoolToObject(item, "picked", entry == tuned->pick);
        add_optional_text(item, "reason", entry->verdict.message);
    }
}

void tuning_add_to_report(cJSON *report, const device_tuning *tuning)
{
    json_append_device(list_of(report, "devices"), &tuning->on->info);
    for (size_t index = 0; index < tuning->class_count; index++) {
        add_class(report, &tuning->classes[index], &tuning->on->info);
    }
}
