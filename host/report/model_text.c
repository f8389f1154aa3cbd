#include "report/model.h"

#include <math.h>
#include <string.h>

const char model_times_caption[] =
    "This is attention's share, summed over the layers, and not the whole model's speed.";

static bool is_set(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(json_at(object, key));
}

void model_list_facts(const cJSON *report, text *lines)
{
    const cJSON *about = json_at(report, "model");
    double context = json_real_at(about, "context");
    double wanted = json_real_at(about, "wanted_context");
    text_add(lines, "Model: %s, %.0f layers, ", json_text_at(about, "name"),
             json_real_at(about, "layers"));
    if (context > 0) {
        text_add(lines, "a context of %.0f tokens%s\n", context,
                 wanted > context ? ", which is less than --context" : "");
    } else {
        text_add(lines, "no stated context; see --context\n");
    }
    text_add(lines, "Weights: %s%s\n", format_size(json_real_at(about, "weight_bytes")).string,
             json_text_is(about, "weights_from", "estimate")
                 ? ", estimated at 16 bits each; --weights gives the real size"
                 : "");
    if (is_set(about, "cut_short")) {
        text_add(lines, "The file ends before its weights do; was its download cut short?\n");
    }
    if (is_set(about, "other_parts")) {
        text_add(lines, "Only the text model is read, not the parts for images or sound.\n");
    }
    if (json_real_at(about, "state_bytes") > 0) {
        text_add(lines,
                 "Recurrent layers keep %s at any context. Their calls are not checked or timed.\n",
                 format_size(json_real_at(about, "state_bytes")).string);
    }
}

static void add_sight(text *cell, const cJSON *kind)
{
    static const char *const features[][2] = {
        {"sinks", "sinks"}, {"alibi", "ALiBi"}, {"bias", "position bias"}};
    double shared = json_real_at(kind, "count") - json_real_at(kind, "caches");
    if (json_text_is(kind, "kind", "recurrent")) {
        text_add(cell, "a state of %s", format_size(json_real_at(kind, "state_bytes")).string);
        return;
    }
    text_add(cell, "%s",
             is_set(kind, "cross")    ? "cross"
             : is_set(kind, "causal") ? "causal"
                                      : "bidirectional");
    if (json_real_at(kind, "window") > 0) {
        text_add(cell, ", %s of %.0f", is_set(kind, "chunked") ? "chunks" : "window",
                 json_real_at(kind, "window"));
    }
    if (json_real_at(kind, "keys") > 0) {
        text_add(cell, ", %.0f keys", json_real_at(kind, "keys"));
    }
    for (size_t index = 0; index < COUNT_OF(features); index++) {
        if (is_set(kind, features[index][0])) {
            text_add(cell, ", %s", features[index][1]);
        }
    }
    if (json_real_at(kind, "softcap") > 0) {
        text_add(cell, ", softcap %g", json_real_at(kind, "softcap"));
    }
    if (shared > 0 && is_set(kind, "causal")) {
        text_add(cell, ", %.0f read another's cache", shared);
    }
}

static void add_whole(table *grid, double value)
{
    text_add(table_next_cell(grid), isfinite(value) ? "%.0f" : "-", value);
}

table model_layer_table(const cJSON *report)
{
    static const char *const sizes[] = {"count", "heads", "kv_heads", "head_size",
                                        "value_head_size"};
    table grid = table_create("lrrrrrl", "kind|layers|heads|KV heads|K size|V size|");
    const cJSON *kind = NULL;
    int number = 0;
    cJSON_ArrayForEach(kind, json_at(report, "layers"))
    {
        text_add(table_next_cell(&grid), "%d %s", ++number, json_text_at(kind, "kind"));
        for (size_t index = 0; index < COUNT_OF(sizes); index++) {
            add_whole(&grid, json_real_at(kind, sizes[index]));
        }
        add_sight(table_next_cell(&grid), kind);
    }
    return grid;
}

/* A column for each item of `list`, which its "type" names. */
static table create_type_table(const char *corner, const cJSON *list)
{
    static const char alignments[] = "lrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr";
    char used[sizeof alignments];
    text headings = {0};
    const cJSON *item = NULL;
    text_add(&headings, "%s", corner);
    cJSON_ArrayForEach(item, list)
    {
        text_add(&headings, "|%s", json_text_at(item, "type"));
    }
    (void)snprintf(used, sizeof used, "%.*s", cJSON_GetArraySize(list) + 1, alignments);
    table grid = table_create(used, text_string(&headings));
    text_free(&headings);
    return grid;
}

table model_size_table(const cJSON *report)
{
    static const char *const rows[][2] = {{"context", "bytes"}, {"wanted_context", "wanted_bytes"}};
    const cJSON *sizes = json_at(report, "cache_sizes");
    table grid = create_type_table("cache", sizes);
    for (size_t row = 0; row < COUNT_OF(rows) && cJSON_GetArraySize(sizes) > 0; row++) {
        double context = json_real_at(json_at(report, "model"), rows[row][0]);
        const cJSON *item = NULL;
        if (context > 0) {
            text_add(table_next_cell(&grid), "at %.0f tokens", context);
            cJSON_ArrayForEach(item, sizes)
            {
                table_add_text(&grid, format_size(json_real_at(item, rows[row][1])).string);
            }
        }
    }
    return grid;
}

static const char *verdict_word(const char *status)
{
    static const char *const words[][2] = {
        {"pass", "right"}, {"fail", "WRONG"}, {"error", "ERROR"}, {"skip", "skipped"}};
    for (size_t index = 0; index < COUNT_OF(words); index++) {
        if (strcmp(status, words[index][0]) == 0) {
            return words[index][1];
        }
    }
    return "-";
}

table model_verdict_table(const cJSON *device)
{
    const cJSON *types = json_at(device, "cache_types");
    table grid = create_type_table("", types);
    const cJSON *item = NULL;
    if (types && json_real_at(types->child, "longest_context") >= 0) {
        table_add_text(&grid, "longest context");
        cJSON_ArrayForEach(item, types)
        {
            add_whole(&grid, json_real_at(item, "longest_context"));
        }
    }
    for (call_phase phase = PHASE_ENCODER; phase < PHASE_COUNT; phase++) {
        bool ran = false;
        cJSON_ArrayForEach(item, types)
        {
            ran |= *json_text_at(item, call_phase_name(phase)) != '\0';
        }
        if (ran) {
            table_add_text(&grid, call_phase_name(phase));
            cJSON_ArrayForEach(item, types)
            {
                table_add_text(&grid, verdict_word(json_text_at(item, call_phase_name(phase))));
            }
        }
    }
    return grid;
}

static const cJSON *find_time(const cJSON *times, const cJSON *like, const char *type)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, times)
    {
        if ((!like || (json_text_is(item, "phase", json_text_at(like, "phase")) &&
                       json_real_at(item, "depth") == json_real_at(like, "depth"))) &&
            (!type || json_text_is(item, "cache_type", type))) {
            break;
        }
    }
    return item;
}

static void add_time(text *cell, const cJSON *item)
{
    double ms = json_real_at(item, "ms_per_token");
    double share = json_real_at(item, "ceiling_ms_per_token") / ms;
    text_add_figure(cell, ms);
    text_add(cell, "%s", is_set(item, "noisy") ? "?" : "");
    if (isfinite(share)) {
        text_add(cell, " (%.0f%%)", 100 * share);
    }
}

table model_time_table(const cJSON *device)
{
    const cJSON *times = json_at(device, "times");
    cJSON *timed = cJSON_CreateArray();
    const cJSON *item = NULL;
    const cJSON *type = NULL;
    cJSON_ArrayForEach(type, json_at(device, "cache_types"))
    {
        if (find_time(times, NULL, json_text_at(type, "type"))) {
            json_add_text(json_append_object(timed), "type", json_text_at(type, "type"));
        }
    }
    table grid = create_type_table("ms a token (of the ceiling)", timed);
    cJSON_ArrayForEach(item, times)
    {
        if (find_time(times, item, NULL) != item) {
            continue;
        }
        text_add(table_next_cell(&grid), "%s at %.0f", json_text_at(item, "phase"),
                 json_real_at(item, "depth"));
        cJSON_ArrayForEach(type, timed)
        {
            add_time(table_next_cell(&grid), find_time(times, item, json_text_at(type, "type")));
        }
    }
    cJSON_Delete(timed);
    return grid;
}

static void list_calls(const cJSON *report, const cJSON *device, text *lines)
{
    const int most_named = 3;
    int count = 0;
    int bad_count = 0;
    bool is_noisy = false;
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        count += report_item_is_on(item, device);
        if (report_item_is_on(item, device) && !json_text_is(item, "status", "pass") &&
            bad_count++ < most_named) {
            text_add(lines, "%s %s: %s\n", verdict_word(json_text_at(item, "status")),
                     json_text_at(item, "name"), json_text_at(item, "reason"));
        }
    }
    if (bad_count > 0) {
        text_add(lines, "%d of %d attention calls were not shown to be right.\n", bad_count, count);
    } else if (count > 0) {
        text_add(lines, "All %d attention calls match the CPU reference.\n", count);
    }
    cJSON_ArrayForEach(item, json_at(device, "times"))
    {
        is_noisy |= is_set(item, "noisy");
    }
    text_add(lines, "%s", is_noisy ? "A time with ? varied too much to be quoted.\n" : "");
}

void model_list_answer(const cJSON *report, const cJSON *device, text *lines)
{
    double budget = json_real_at(device, "budget_bytes");
    double weights = json_real_at(json_at(report, "model"), "weight_bytes");
    list_calls(report, device, lines);
    if (is_set(device, "reduced") && cJSON_GetArraySize(json_at(device, "times")) > 0) {
        text_add(lines, "The calls are shallow on a software device; --full-size runs a GPU's.\n");
    }
    if (isnan(budget)) {
        text_add(
            lines,
            "For what fits, name the kernel's device with --device, or give --memory-limit.\n");
    } else if (is_set(device, "weights_fit")) {
        text_add(lines, "The weights fit, and leave %s of the %s that this device can give.\n",
                 format_size(budget - weights).string, format_size(budget).string);
    } else {
        text_add(
            lines,
            "The model does NOT fit: its weights take %s, and this device can give %s.\n"
            "No cache type can help. For smaller weights, or a part of them, give --weights.\n",
            format_size(weights).string, format_size(budget).string);
    }
    if (*json_text_at(device, "cache_type")) {
        text_add(lines, "Choose a cache of %s: %s.\n", json_text_at(device, "cache_type"),
                 json_text_at(device, "cache_type_reason"));
    }
}

/* With an empty line before it, unless it has no rows. */
static void add_table(text *out, table grid)
{
    text rows = {0};
    table_finish_plain(&grid, &rows);
    text_add(out, "%s%s", rows.length ? "\n" : "", text_string(&rows));
    text_free(&rows);
}

void model_print(const cJSON *report, FILE *stream)
{
    text out = {0};
    const cJSON *device = NULL;
    if (json_at(report, "model")) { /* not when listing the devices broke down */
        model_list_facts(report, &out);
    }
    add_table(&out, model_layer_table(report));
    add_table(&out, model_size_table(report));
    cJSON_ArrayForEach(device, json_at(report, "devices"))
    {
        text_add(&out, "\nOn %s %s%s", json_text_at(device, "id"), json_text_at(device, "name"),
                 is_set(device, "software") ? " (software)" : "");
        add_table(&out, model_verdict_table(device));
        if (cJSON_GetArraySize(json_at(device, "times")) > 0) {
            add_table(&out, model_time_table(device));
            text_add(&out, "%s\n", model_times_caption);
        }
        text_add(&out, "\n");
        model_list_answer(report, device, &out);
    }
    report_list_incidents(report, &out);
    text_print(&out, stream);
}
