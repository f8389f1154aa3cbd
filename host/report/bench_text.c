#include "report/bench.h"

#include <math.h>
#include <string.h>

/* Operations a byte, below which a case is shown by its traffic when no ceiling says which binds.
 */
static const double traffic_intensity = 16;

static const char doubt_meaning[] =
    "the samples varied too much for this figure to mean anything; run it again on an idle machine";

bool report_item_is_on(const cJSON *item, const cJSON *device)
{
    return strcmp(json_text_at(item, "selector"), json_text_at(device, "id")) == 0;
}

static void add_reduced_sizes(text *out, const cJSON *sizes)
{
    if (cJSON_IsString(sizes)) {
        text_add(out, " cut to %.60s", sizes->valuestring);
    }
}

void report_add_case_name(text *out, const cJSON *item, const char *key)
{
    text_add(out, "%.200s", json_text_at(item, key));
    add_reduced_sizes(out, json_at(item, "reduced_to"));
}

const char *report_doubt_of(const cJSON *timed)
{
    return cJSON_IsTrue(json_at(timed, "noisy")) ? "?" : "";
}

static void add_time(table *grid, const cJSON *timed)
{
    table_add_figure(grid, json_real_at(timed, "ms"), report_doubt_of(timed));
}

static bool passed_on(const cJSON *item, const cJSON *device)
{
    return report_item_is_on(item, device) && json_text_is(item, "status", "pass");
}

static void add_rate(text *out, double tflops)
{
    text_add_figure(out, tflops < 1 ? tflops * 1e3 : tflops);
    text_add(out, tflops < 1 ? " GFLOP/s" : " TFLOP/s");
}

static void list_ceilings(const cJSON *device, text *lines)
{
    const cJSON *ceiling = NULL;
    cJSON_ArrayForEach(ceiling, json_at(device, "ceilings"))
    {
        const char *reason = json_text_at(ceiling, "reason");
        if (strcmp(reason, "skipped") == 0) {
            continue;
        }
        text_add(lines, "Ceiling, %s: ", ceiling->string);
        if (*reason) {
            text_add(lines, "none (%s)", reason);
        } else if (json_at(ceiling, "tflops")) {
            add_rate(lines, json_real_at(ceiling, "tflops"));
        } else {
            text_add_figure(lines, json_real_at(ceiling, "gigabytes_per_second"));
            text_add(lines, " GB/s");
        }
        if (*report_doubt_of(ceiling)) {
            text_add(lines, ", but too noisy to rely on (spread %.0f%%)",
                     100 * json_real_at(ceiling, "spread"));
        }
        text_add(lines, "\n");
    }
}

static void list_startup(const cJSON *started, text *lines)
{
    static const char *const states[] = {"cold", "warm"};
    if (json_at(started, "reason")) {
        if (!json_text_is(started, "reason", "skipped")) {
            text_add(lines, "Start-up was not measured: %s\n", json_text_at(started, "reason"));
        }
        return;
    }
    for (size_t index = 0; index < COUNT_OF(states); index++) {
        const cJSON *run = json_at(started, states[index]);
        text_add(lines,
                 "First result, %s cache: %.1f ms (open %.1f, plan %.2f, first call %.1f; %.0f "
                 "compiled)\n",
                 states[index], json_real_at(run, "ms"), json_real_at(run, "open_ms"),
                 json_real_at(run, "plan_ms"), json_real_at(run, "first_call_ms"),
                 json_real_at(run, "compiled"));
    }
    text_add(lines, "That is ");
    report_add_case_name(lines, started, "case");
    text_add(lines, ", with the driver's own cache %s", json_text_at(started, "driver_cache"));
    if (json_text_is(started, "driver_cache", "on")) {
        text_add(lines, " (%s turns it off)", json_text_at(started, "driver_cache_switch"));
    }
    text_add(lines, "\n");
}

void bench_list_facts(const cJSON *device, text *lines)
{
    list_ceilings(device, lines);
    list_startup(json_at(device, "startup"), lines);
}

/* With a space after each comma, where a page can break the line; --tunables takes that too. */
static void add_tunables(text *cell, const cJSON *item)
{
    for (const char *at = json_text_at(item, "tunables"); *at; at++) {
        text_add(cell, "%c%s", *at, *at == ',' ? " " : "");
    }
}

static void add_speed(table *grid, const cJSON *item)
{
    bool has_ceiling = *json_text_at(item, "ceiling");
    bool by_traffic = has_ceiling ? json_text_is(item, "ceiling", "bandwidth")
                                  : json_real_at(item, "operations") <
                                        traffic_intensity * json_real_at(item, "bytes");
    if (by_traffic) {
        table_add_figure(grid, json_real_at(item, "gigabytes_per_second"), " GB/s");
    } else {
        add_rate(table_next_cell(grid), json_real_at(item, "tflops"));
    }
    if (cJSON_IsTrue(json_at(item, "above_ceiling"))) {
        table_add_text(grid, "above");
    } else {
        table_add_percent(grid, json_real_at(item, "ceiling_fraction"));
    }
    table_add_text(grid, json_text_at(item, "ceiling"));
}

table bench_speed_table(const cJSON *report, const cJSON *device)
{
    table grid =
        table_create("lrrrrlrrl", "case|ms|spread|speed|ceiling|of|baseline ms|speed-up|variant");
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        if (!passed_on(item, device)) {
            continue;
        }
        const cJSON *plain = json_at(item, "baseline");
        report_add_case_name(table_next_cell(&grid), item, "name");
        add_time(&grid, item);
        table_add_percent(&grid, json_real_at(item, "spread"));
        add_speed(&grid, item);
        if (cJSON_IsObject(plain) && !json_text_is(plain, "status", "pass")) {
            table_add_text(&grid, json_text_at(plain, "status"));
        } else {
            add_time(&grid, plain);
        }
        table_add_figure(&grid, json_real_at(item, "speedup"),
                         *report_doubt_of(item) || *report_doubt_of(plain) ? "x?" : "x");
        table_add_text(&grid, json_text_at(item, "variant"));
    }
    return grid;
}

/* A share of the tensors says nothing once it is more than all of them. */
static void add_overhead(table *grid, double peak_bytes, double essential_bytes)
{
    double extra_bytes = peak_bytes - essential_bytes;
    if (extra_bytes <= essential_bytes) {
        table_add_percent(grid, extra_bytes / essential_bytes);
    } else {
        table_add_figure(grid, extra_bytes / 0x1p20, " MiB");
    }
}

table bench_cost_table(const cJSON *report, const cJSON *device)
{
    if (json_at(device, "foreign")) {
        return bench_rival_table(report, device);
    }
    table grid = table_create("lrrrrrl",
                              "case|peak MiB|overhead|baseline MiB|record us|latency ms|tunables");
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        if (!passed_on(item, device)) {
            continue;
        }
        double peak_bytes = json_real_at(item, "peak_bytes");
        report_add_case_name(table_next_cell(&grid), item, "name");
        table_add_figure(&grid, peak_bytes / 0x1p20, "");
        add_overhead(&grid, peak_bytes, json_real_at(item, "essential_bytes"));
        table_add_figure(&grid, json_real_at(json_at(item, "baseline"), "peak_bytes") / 0x1p20, "");
        table_add_figure(&grid, json_real_at(item, "record_us"), "");
        table_add_figure(&grid, json_real_at(item, "latency_ms"), "");
        add_tunables(table_next_cell(&grid), item);
    }
    return grid;
}

static void add_doubts(text *lines, const cJSON *item)
{
    const char *name = json_text_at(item, "name");
    if (cJSON_IsTrue(json_at(item, "above_ceiling"))) {
        text_add(lines,
                 "%s ran at %.2f times the %s ceiling, which is therefore not its limit: %s\n",
                 name, json_real_at(item, "ceiling_fraction"), json_text_at(item, "ceiling"),
                 json_text_is(item, "ceiling", "bandwidth")
                     ? "reading alone, or from a cache, can beat a copy"
                     : "the device was slower while the ceiling was measured, or has faster units");
    }
    if (cJSON_IsFalse(json_at(item, "steady_clocks"))) {
        text_add(lines, "%s was timed while the device's speed still varied\n", name);
    }
}

static void add_once(text *lines, const char *opening, const char *sentence)
{
    text line = {0};
    text_add(&line, "%s%s\n", opening, sentence);
    if (*sentence && !strstr(text_string(lines), text_string(&line))) {
        text_add(lines, "%s", text_string(&line));
    }
    text_free(&line);
}

void bench_list_notes(const cJSON *report, const cJSON *device, text *lines)
{
    text cases = {0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        const char *name = json_text_at(item, "name");
        const cJSON *plain = json_at(item, "baseline");
        if (!report_item_is_on(item, device)) {
            continue;
        }
        add_once(lines, "Baseline: ", json_text_at(plain, "name"));
        add_once(lines, "No baseline: ", json_text_at(plain, "reason"));
        add_once(lines, "Passed over: ", json_text_at(item, "passed_over"));
        if (*json_text_at(item, "reduced_to")) {
            add_once(lines, "Cut: ", "a software device runs smaller sizes than the names say");
        }
        if (*report_doubt_of(item) || *report_doubt_of(plain)) {
            add_once(lines, "?: ", doubt_meaning);
        }
        add_doubts(&cases, item);
        if (!json_text_is(item, "status", "pass")) {
            text_add(&cases, "%s was not timed (%s): %s\n", name, json_text_at(item, "status"),
                     json_text_at(item, "reason"));
            add_once(&cases, "To see it again: ", json_text_at(item, "reproduce"));
        }
    }
    text_add(lines, "%s", text_string(&cases));
    text_free(&cases);
}

void report_list_incidents(const cJSON *report, text *lines)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "incidents"))
    {
        text_add(lines, "Error: %s\n", json_text_at(item, "reason"));
    }
}

static void add_device_heading(text *out, const cJSON *device)
{
    if (json_at(device, "foreign")) {
        text_add(out, "%s, %s\n", json_text_at(device, "name"), json_text_at(device, "driver"));
        return;
    }
    text_add(out, "%s %s%s\n%s; profile %s\n", json_text_at(device, "id"),
             json_text_at(device, "name"),
             cJSON_IsTrue(json_at(device, "software")) ? " (software)" : "",
             json_text_at(device, "driver"), json_text_at(device, "profile"));
}

void bench_print(const cJSON *report, FILE *stream)
{
    text out = {0};
    const cJSON *device = NULL;
    cJSON_ArrayForEach(device, json_at(report, "devices"))
    {
        table speeds = bench_speed_table(report, device);
        table costs = bench_cost_table(report, device);
        text notes = {0};
        add_device_heading(&out, device);
        bench_list_facts(device, &out);
        text_add(&out, "\n");
        table_finish_plain(&speeds, &out);
        text_add(&out, "\n");
        table_finish_plain(&costs, &out);
        bench_list_notes(report, device, &notes);
        text_add(&out, "\n%s%s", text_string(&notes), notes.length ? "\n" : "");
        text_free(&notes);
    }
    report_list_incidents(report, &out);
    text_add(&out, "%s in %.1f s\n", json_text_at(report, "verdict"),
             json_real_at(report, "seconds"));
    text_print(&out, stream);
}

static void add_gain(text *out, const cJSON *present, const cJSON *pick)
{
    double gain = json_real_at(present, "ms") / json_real_at(pick, "ms");
    if (pick && pick == present) {
        text_add(out, "  Gain: none; the present default stays.\n");
    } else if (gain > 0) {
        text_add(out, "  Gain: the pick runs at %.2f times the speed of the present default.\n",
                 gain);
    }
}

static void add_class(text *out, const cJSON *report, const cJSON *device, const cJSON *group)
{
    table grid = table_create("lrrll", "|ms|spread|variant|tunables");
    const cJSON *item = NULL;
    text_add(out, "\n%s", json_text_at(group, "name"));
    int index = 0;
    bool has_doubt = false;
    const cJSON *present = NULL;
    const cJSON *pick = NULL;
    cJSON_ArrayForEach(item, json_at(group, "timed_on"))
    {
        text_add(out, "%s%s", item->prev->next ? ", " : ", timed on ", item->valuestring);
        add_reduced_sizes(out, cJSON_GetArrayItem(json_at(group, "reduced_to"), index++));
    }
    text_add(out, "\n");
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        if (!report_item_is_on(item, device) ||
            !json_text_is(item, "name", json_text_at(group, "name"))) {
            continue;
        }
        const char *reason = json_text_at(item, "reason");
        const char *status = *reason ? json_text_at(item, "status") : "";
        present = cJSON_IsTrue(json_at(item, "present")) ? item : present;
        pick = cJSON_IsTrue(json_at(item, "picked")) ? item : pick;
        status = item == pick ? "pick" : status;
        text_add(table_next_cell(&grid), "%s%s%s", status, *status && item == present ? ", " : "",
                 item == present ? "default" : "");
        add_time(&grid, item);
        table_add_percent(&grid, json_real_at(item, "spread"));
        table_add_text(&grid, json_text_at(item, "variant"));
        text_add(table_next_cell(&grid), "%s%s%s", json_text_at(item, "tunables"),
                 *reason ? ": " : "", reason);
        has_doubt |= *report_doubt_of(item) != '\0';
    }
    table_finish_plain(&grid, out);
    if (has_doubt) {
        text_add(out, "  ?: %s\n", doubt_meaning);
    }
    add_gain(out, present, pick);
    if (*json_text_at(group, "reason")) {
        text_add(out, "  Not tuned: %s\n", json_text_at(group, "reason"));
    }
}

void tuning_print(const cJSON *report, FILE *stream)
{
    text out = {0};
    int saved_count = 0;
    const cJSON *device = NULL;
    cJSON_ArrayForEach(device, json_at(report, "devices"))
    {
        const cJSON *group = NULL;
        add_device_heading(&out, device);
        cJSON_ArrayForEach(group, json_at(report, "classes"))
        {
            if (report_item_is_on(group, device)) {
                add_class(&out, report, device, group);
                saved_count += cJSON_IsTrue(json_at(group, "saved"));
            }
        }
        text_add(&out, "\n");
    }
    report_list_incidents(report, &out);
    text_add(&out, "Saved %d of %d classes%s%s, after %.1f s\n", saved_count,
             cJSON_GetArraySize(json_at(report, "classes")), saved_count ? " in " : "",
             saved_count ? json_text_at(report, "tuning_file") : "",
             json_real_at(report, "seconds"));
    text_print(&out, stream);
}
