/* Somebody else's kernel beside materialised attention, SDPA and attnkit. */
#include "report/bench.h"

static void add_rival(table *grid, const cJSON *item, const cJSON *rival)
{
    if (!*json_text_at(rival, "name")) {
        return;
    }
    if (rival == item) {
        report_add_case_name(table_next_cell(grid), item, "name");
    } else {
        table_add_text(grid, "");
    }
    table_add_text(grid, json_text_at(rival, rival == item ? "variant" : "name"));
    table_add_figure(grid, json_real_at(rival, "ms"), report_doubt_of(rival));
    table_add_figure(grid, json_real_at(rival, "ms") / json_real_at(item, "ms"), "x");
    table_add_figure(grid, json_real_at(rival, "peak_bytes") / 0x1p20, "");
    table_add_text(grid, json_text_at(rival, rival == item ? "note" : "reason"));
}

table bench_rival_table(const cJSON *report, const cJSON *device)
{
    table grid = table_create("llrrrl", "case|by|ms|time over the kernel's|peak MiB|remarks");
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_at(report, "cases"))
    {
        const cJSON *peer = NULL;
        if (!report_item_is_on(item, device) || !json_text_is(item, "status", "pass")) {
            continue;
        }
        add_rival(&grid, item, item);
        add_rival(&grid, item, json_at(item, "baseline"));
        cJSON_ArrayForEach(peer, json_at(item, "peers"))
        {
            add_rival(&grid, item, peer);
        }
    }
    return grid;
}
