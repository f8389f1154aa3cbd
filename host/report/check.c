#include "report/check.h"

#include <inttypes.h>

tally check_tally(const check_report *report, const target *where)
{
    tally total = {0};
    for (size_t index = 0; index < report->results.count; index++) {
        const case_result *item = &report->results.items[index];
        if (where && item->where != where) {
            continue;
        }
        total.counts[item->result.status]++;
        if (item->result.checked_rows > 0 &&
            (!total.worst || item->result.worst_fraction > total.worst->result.worst_fraction)) {
            total.worst = item;
        }
    }
    return total;
}

case_status check_verdict(const check_report *report)
{
    static const case_status by_rank[] = {STATUS_ERROR, STATUS_FAIL, STATUS_PASS};
    tally total = check_tally(report, NULL);
    total.counts[STATUS_ERROR] += report->incidents.count;
    for (size_t rank = 0; rank < COUNT_OF(by_rank); rank++) {
        if (total.counts[by_rank[rank]] > 0) {
            return by_rank[rank];
        }
    }
    return STATUS_SKIP;
}

void check_add_command(text *out, const check_report *report, const case_result *item)
{
    const char *words[] = {
        report->program,      "check",    "--device",       item->where->on->info.id, "--variant",
        item->where->variant, "--filter", item->which->name};
    text command = {0};
    for (size_t index = 0; index < COUNT_OF(words); index++) {
        text_add_shell_word(&command, words[index]);
    }
    text_add(out, "%s%s", text_string(&command) + 1, report->rerun_arguments);
    text_free(&command);
}

void check_add_note(text *out, const case_result *item)
{
    const case_shape *shape = &item->which->row->software_shape;
    bool reduced = case_is_reduced(item->which->row, device_is_software(&item->where->on->info));
    length_list lengths = item->which->row->software_q_lens;
    if (reduced && lengths.count > 0) {
        text_add(out, "reduced for a software device to the lengths");
        for (int64_t index = 0; index < lengths.count; index++) {
            text_add(out, "%c%d", index ? '+' : ' ', (int)lengths.values[index]);
        }
    } else if (reduced) {
        text_add(out,
                 "reduced for a software device to batch %" PRId64 ", %" PRId64 "/%" PRId64
                 " heads, %" PRId64 " queries, %" PRId64 " keys",
                 shape->batch, shape->head_count, shape->kv_head_count, shape->q_len,
                 shape->kv_len);
    }
    if (item->result.checked_rows < item->result.total_rows) {
        text_add(out, "%scompared on a sample of %" PRId64 " of %" PRId64 " rows",
                 reduced ? "; " : "", item->result.checked_rows, item->result.total_rows);
    }
}
