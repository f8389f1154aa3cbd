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

static void add_program(text *out, const check_report *report)
{
    text word = {0};
    text_add_shell_word(&word, report->program);
    text_add(out, "%s", text_string(&word) + 1);
    text_free(&word);
}

static void add_foreign_command(text *out, const check_report *report, const case_result *item)
{
    add_program(out, report);
    if (!item->which->row) {
        text_add(out, " verify %s", item->explained->arguments);
        return;
    }
    text_add(out, " check%s --filter", report->rerun_arguments);
    text_add_shell_word(out, item->which->name);
}

void check_add_explanation(text *out, const check_report *report, const case_result *item)
{
    const explanation *found = item->explained;
    if (!found || item->result.status != STATUS_FAIL) {
        return;
    }
    if (found->cause[0]) {
        text_add(out, "Likely cause: %s.\n", found->cause);
    } else if (found->shrunk[0]) {
        text_add(out, "None of the usual causes explains it.\n");
    }
    if (found->saved[0]) {
        text_add(out, "Shrunk to %s, and saved with the kernel's results: ", found->shrunk);
        add_program(out, report);
        text_add(out, " verify %s\n", found->arguments);
    } else if (found->shrunk[0]) {
        text_add(out, "Shrunk to %s, but not saved: %s\n", found->shrunk, found->unsaved);
    }
}

bool check_is_reduced(const case_result *item)
{
    const test_case *row = item->which->row;
    return row && case_is_reduced(row, device_is_software(&item->where->on->info));
}

void check_add_command(text *out, const check_report *report, const case_result *item)
{
    if (device_is_foreign(&item->where->on->info)) {
        add_foreign_command(out, report, item);
        return;
    }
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
    size_t start = out->length;
    if (check_is_reduced(item)) {
        text_add(out, "reduced for a software device to ");
        case_add_reduced_sizes(out, item->which->row);
    }
    if (item->result.note[0]) {
        text_add(out, "%s%s", out->length > start ? "; " : "", item->result.note);
    }
    if (item->result.checked_rows < item->result.total_rows) {
        text_add(out, "%scompared on a sample of %" PRId64 " of %" PRId64 " rows",
                 out->length > start ? "; " : "", item->result.checked_rows,
                 item->result.total_rows);
    }
}
