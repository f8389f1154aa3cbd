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
    bool reduced = case_is_reduced(item->which->row, device_is_software(&item->where->on->info));
    if (reduced) {
        text_add(out, "reduced for a software device to ");
        case_add_reduced_sizes(out, item->which->row);
    }
    if (item->result.checked_rows < item->result.total_rows) {
        text_add(out, "%scompared on a sample of %" PRId64 " of %" PRId64 " rows",
                 reduced ? "; " : "", item->result.checked_rows, item->result.total_rows);
    }
}
