#include "report/page.h"

#include "report/bench.h"
#include "report/chart.h"
#include "report/model.h"
#include "support/system.h"

#include <math.h>
#include <string.h>

static const char style[] =
    ":root{color-scheme:light dark;--paper:#fff;--ink:#1b1f24;--quiet:#57606a;--rule:#d8dee4;"
    "--ours:#0b62d6;--plain:#9aa4af;--good:#116329;--bad:#b3182b}\n"
    "@media(prefers-color-scheme:dark){:root{--paper:#11151a;--ink:#e6edf3;--quiet:#9aa4af;"
    "--rule:#30363d;--ours:#6cb0ff;--plain:#636e7b;--good:#56d364;--bad:#ff8078}}\n"
    "body{background:var(--paper);color:var(--ink);font:15px/1.45 system-ui,sans-serif;"
    "max-width:62rem;margin:2rem auto;padding:0 1rem;overflow-wrap:anywhere}\n"
    "h2{border-top:1px solid var(--rule);margin-top:2rem;padding-top:1.2rem;font-size:1.2rem}\n"
    "h3{font-size:1rem;margin:1.6rem 0 .3rem}p,ul{margin:.4rem 0}ul{padding-left:1.2rem}\n"
    ".quiet{color:var(--quiet)}.good{color:var(--good)}.bad{color:var(--bad)}\n"
    ".wide{overflow-x:auto}summary{cursor:pointer;margin:.8rem 0}\n"
    "table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}\n"
    "th,td{border-bottom:1px solid var(--rule);padding:.25rem .6rem;text-align:left;"
    "vertical-align:top;white-space:nowrap}th{color:var(--quiet)}.r{text-align:right}\n"
    "td.l:last-child{white-space:normal;min-width:6rem}\n"
    "svg{display:block;min-width:46rem;font-size:13px}svg text{fill:var(--ink)}\n"
    ".ours{fill:var(--ours);stroke:var(--paper)}.plain{fill:var(--plain)}.grid{stroke:var(--rule)}"
    "\n"
    ".roof{fill:none;stroke:var(--quiet);stroke-width:2}\n"
    ".c0{color:var(--ours)}.c1{color:#d9730d}.c2{color:#2a9d6a}.c3{color:#a05fd1}"
    ".c4{color:var(--quiet)}\n"
    ".dot{fill:currentColor}.curve{fill:none;stroke:currentColor;stroke-width:2}"
    ".limit{stroke-dasharray:5 4;stroke-width:1.2}\n"
    "svg .on-point{fill:var(--paper);font-size:11px;font-weight:700}\n";

/* Frees the lines. */
static void add_list(text *page, text *lines)
{
    text_add(page, "<ul>\n");
    for (char *line = lines->bytes; line && *line;) {
        char *end = line + strcspn(line, "\n");
        bool has_more = *end != '\0';
        *end = '\0';
        text_add(page, "<li>");
        text_add_markup(page, line);
        text_add(page, "</li>\n");
        line = end + has_more;
    }
    text_add(page, "</ul>\n");
    text_free(lines);
}

static void add_device_record(text *page, const cJSON *device)
{
    text lines = {0};
    text_add(&lines, "%s %s", json_text_at(device, "id"), json_text_at(device, "name"));
    text_add(page, "<h2>");
    text_add_markup(page, text_string(&lines));
    text_add(page, "</h2>\n");
    text_free(&lines);
    if (!(json_real_at(device, "max_group_threads") > 0)) { /* somebody else's kernel */
        text_add(&lines, "%s\n", json_text_at(device, "driver"));
        add_list(page, &lines);
        return;
    }
    text_add(&lines, "Kind: %s%s\nDriver: %s\nProfile: %s (%s)\n", json_text_at(device, "kind"),
             cJSON_IsTrue(json_at(device, "software"))
                 ? "; it runs on the CPU, and says nothing of a GPU"
                 : "",
             json_text_at(device, "driver"), json_text_at(device, "profile"),
             cJSON_IsTrue(json_at(device, "profile_measured")) ? "measured" : "estimated");
    text_add(&lines,
             "%.0f compute units, groups of up to %.0f threads, %.0f KiB of "
             "local memory, %.1f GiB of %smemory\n",
             json_real_at(device, "compute_units"), json_real_at(device, "max_group_threads"),
             json_real_at(device, "local_memory_bytes") / 0x1p10,
             json_real_at(device, "memory_bytes") / 0x1p30,
             cJSON_IsTrue(json_at(device, "unified_memory")) ? "unified " : "");
    if (json_real_at(device, "subgroup_size") > 0) {
        text_add(&lines, "Subgroups of %.0f\n", json_real_at(device, "subgroup_size"));
    }
    if (json_at(device, "ceilings")) {
        bench_list_facts(device, &lines);
    }
    add_list(page, &lines);
}

static void add_bench(text *page, const cJSON *report, const cJSON *device)
{
    table speeds = bench_speed_table(report, device);
    table costs = bench_cost_table(report, device);
    text notes = {0};
    text_add(
        page,
        "<h3>Speed</h3>\n<p class=\"quiet\">Each case passed its check before it was timed.</p>\n");
    table_finish_html(&speeds, page);
    chart_add_speedups(page, report, device);
    chart_add_roofline(page, report, device);
    text_add(page, "<h3>%s</h3>\n",
             json_at(device, "foreign") ? "Beside its rivals" : "Memory, host time and tiles");
    table_finish_html(&costs, page);
    bench_list_notes(report, device, &notes);
    text_add(page, "%s", notes.length ? "<h3>Notes</h3>\n" : "");
    add_list(page, &notes);
}

static bool is_of_variant(const cJSON *item, const cJSON *device, const char *variant)
{
    return report_item_is_on(item, device) && json_text_is(item, "variant", variant);
}

/* Adds a variant's row when `first` is its first case. */
static void add_variant_counts(table *grid, const cJSON *cases, const cJSON *device,
                               const cJSON *first)
{
    const char *variant = json_text_at(first, "variant");
    size_t counts[STATUS_COUNT] = {0};
    double worst = NAN;
    const cJSON *item = cases->child;
    while (!is_of_variant(item, device, variant)) {
        item = item->next;
    }
    if (item != first) {
        return;
    }
    for (; item; item = item->next) {
        for (case_status status = STATUS_PASS;
             status < STATUS_COUNT && is_of_variant(item, device, variant); status++) {
            counts[status] += json_text_is(item, "status", case_status_name(status));
            worst = fmax(worst, json_real_at(item, "limit_fraction"));
        }
    }
    table_add_text(grid, variant);
    for (case_status status = STATUS_PASS; status < STATUS_COUNT; status++) {
        text_add(table_next_cell(grid), "%zu", counts[status]);
    }
    table_add_percent(grid, worst);
}

static void add_case_row(table *grid, const cJSON *item)
{
    static const char *const remarks[] = {"reason", "cause", "note", "saved", "reproduce"};
    table_add_text(grid, json_text_at(item, "name"));
    table_add_text(grid, json_text_at(item, "variant"));
    table_add_text(grid, json_text_at(item, "status"));
    table_add_percent(grid, json_real_at(item, "limit_fraction"));
    text *cell = table_next_cell(grid);
    for (size_t index = 0; index < COUNT_OF(remarks); index++) {
        const char *remark = json_text_at(item, remarks[index]);
        text_add(cell, "%s%s", cell->length && *remark ? "; " : "", remark);
    }
}

static void add_check(text *page, const cJSON *report, const cJSON *device)
{
    static const char headings[] = "case|variant|status|error over limit|remarks";
    table counts = table_create("lrrrrr", "variant|pass|fail|skip|error|worst error over limit");
    table wrong = table_create("lllrl", headings);
    table every = table_create("lllrl", headings);
    const cJSON *cases = json_at(report, "cases");
    const cJSON *item = NULL;
    bool has_wrong = false;
    cJSON_ArrayForEach(item, cases)
    {
        if (!report_item_is_on(item, device)) {
            continue;
        }
        add_variant_counts(&counts, cases, device, item);
        add_case_row(&every, item);
        if (json_text_is(item, "status", "fail") || json_text_is(item, "status", "error")) {
            add_case_row(&wrong, item);
            has_wrong = true;
        }
    }
    text_add(page, "<h3>Verdicts</h3>\n");
    table_finish_html(&counts, page);
    text_add(page, "%s", has_wrong ? "<h3 class=\"bad\">What went wrong</h3>\n" : "");
    table_finish_html(&wrong, page);
    text_add(page, "<details><summary>Every case</summary>\n");
    table_finish_html(&every, page);
    text_add(page, "</details>\n");
}

static void add_table(text *page, const char *heading, table grid)
{
    text rows = {0};
    table_finish_html(&grid, &rows);
    if (rows.length > 0) {
        text_add(page, "<h3>%s</h3>\n%s", heading, text_string(&rows));
    }
    text_free(&rows);
}

static void add_model(text *page, const cJSON *report)
{
    text lines = {0};
    model_list_facts(report, &lines);
    add_list(page, &lines);
    add_table(page, "Layers", model_layer_table(report));
    add_table(page, "The cache's size", model_size_table(report));
}

static void add_model_answer(text *page, const cJSON *report, const cJSON *device)
{
    text lines = {0};
    model_list_answer(report, device, &lines);
    text_add(page, "<h3>The answer</h3>\n");
    add_list(page, &lines);
    add_table(page, "What fits, and what is right", model_verdict_table(device));
    add_table(page, "Attention's time", model_time_table(device));
    text_add(page, "<p class=\"quiet\">%s</p>\n", model_times_caption);
    chart_add_depths(page, device, "encoder", "Encoding");
    chart_add_depths(page, device, "prompt", "A prompt");
    chart_add_depths(page, device, "generation", "Generation");
    add_check(page, report, device);
}

static bool model_lacks_room(const cJSON *report)
{
    const cJSON *devices = json_at(report, "devices");
    return cJSON_GetArraySize(devices) == 1 &&
           cJSON_IsFalse(json_at(devices->child, "weights_fit"));
}

void page_render(const cJSON *report, text *page)
{
    bool is_bench = json_text_is(report, "command", "bench");
    bool is_model = json_text_is(report, "command", "model");
    const char *command = is_bench ? "bench" : is_model ? "model" : "check";
    text_add(page,
             "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
             "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
             "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none';style-src "
             "'unsafe-inline'\">\n"
             "<title>attnkit %s</title>\n<style>\n%s</style>\n</head>\n<body>\n"
             "<h1>attnkit %s%s<span class=\"%s\">",
             command, style, command, json_at(report, "verdict") ? ": " : "",
             json_text_is(report, "verdict", "pass") ? "good" : "bad");
    text_add_markup(page, json_text_at(report, "verdict"));
    text_add(page, "</span>%s</h1>\n<p class=\"quiet\">Version ",
             model_lacks_room(report) ? "<span class=\"bad\">; the weights do not fit</span>" : "");
    text_add_markup(page, json_text_at(report, "version"));
    text_add(page, json_at(report, "seconds") ? ", %.1f s</p>\n" : "</p>\n",
             json_real_at(report, "seconds"));
    if (*json_text_at(report, "reason")) {
        text_add(page, "<p class=\"bad\">");
        text_add_markup(page, json_text_at(report, "reason"));
        text_add(page, "</p>\n");
    }
    text incidents = {0};
    report_list_incidents(report, &incidents);
    if (incidents.length > 0) {
        text_add(page, "<h2 class=\"bad\">Outside the cases</h2>\n");
        add_list(page, &incidents);
    }
    if (json_at(report, "model")) {
        add_model(page, report);
    }
    const cJSON *device = NULL;
    cJSON_ArrayForEach(device, json_at(report, "devices"))
    {
        add_device_record(page, device);
        (is_bench ? add_bench : is_model ? add_model_answer : add_check)(page, report, device);
    }
    text_add(page, "</body>\n</html>\n");
}

bool page_write(const cJSON *report, const char *path)
{
    text page = {0};
    page_render(report, &page);
    bool written = system_write_file(path, &(byte_span){page.bytes, page.length}, 1);
    text_free(&page);
    return written;
}
