#include "report/check.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_FOREIGN_FAILURES = 8 /* one fault of a kernel fails cases by the hundred */
};

static void add_relative_errors(text *out, const relative_errors *errors)
{
    bool finite = true;
    for (int index = 0; index < errors->count; index++) {
        const relative_error *item = &errors->items[index];
        text_add(out, "%s%s %.1e%s", index ? ", " : "      relative error: ", item->output,
                 item->value, item->is_finite ? "" : " (NaN or Inf)");
        finite &= item->is_finite;
    }
    if (errors->count > 0) {
        text_add(out, "%s\n", finite ? "; no NaN or Inf" : "");
    }
}

static void add_case(text *out, const check_report *report, const case_result *item)
{
    const outcome *result = &item->result;
    text_add(out, "%-5s %s on %s %s", case_status_name(result->status), item->which->name,
             item->where->on->info.id, item->where->variant);
    if (result->status == STATUS_PASS && result->checked_rows > 0) {
        text_add(out, ": %.2f of the limit, %.2f ms", result->worst_fraction, result->ms);
    }
    text note = {0};
    check_add_note(&note, item);
    text_add(out, note.length ? " (%s)\n" : "%s\n", text_string(&note));
    text_free(&note);
    add_relative_errors(out, &result->relative);
    if (result->status != STATUS_PASS) {
        text_add(out, "      %s\n      ", result->message);
        check_add_command(out, report, item);
        text_add(out, "\n");
        check_add_explanation(out, report, item);
    }
}

static bool skipped_alike(const case_result *first, const case_result *second)
{
    const char *one = first->result.message;
    const char *other = second->result.message;
    /* A kernel's own words often hold the shape that it declines. */
    const char *ignored = device_is_foreign(&first->where->on->info) ? "0123456789" : "";
    for (;; one++, other++) {
        one += strspn(one, ignored);
        other += strspn(other, ignored);
        if (!*one || *one != *other) {
            break;
        }
    }
    return first->where == second->where && second->result.status == STATUS_SKIP && *one == *other;
}

/* One line for each different reason. */
static void add_skips(text *out, const result_list *results, const target *where)
{
    const case_result *end = results->items + results->count;
    for (const case_result *item = results->items; item < end; item++) {
        if (item->where != where || item->result.status != STATUS_SKIP) {
            continue;
        }
        size_t count = 0;
        bool is_first = true;
        for (const case_result *other = results->items; other < end; other++) {
            count += skipped_alike(item, other);
            is_first &= other >= item || !skipped_alike(item, other);
        }
        if (is_first) {
            text_add(out, "      %zu skipped: %s\n", count, item->result.message);
        }
    }
}

static void add_target(text *out, const check_report *report, const target *where)
{
    if (where->off_reason) {
        text_add(out, "  %-14s off: %s\n", where->variant, where->off_reason);
        return;
    }
    tally total = check_tally(report, where);
    if (total.counts[STATUS_PASS] + total.counts[STATUS_FAIL] + total.counts[STATUS_SKIP] +
            total.counts[STATUS_ERROR] ==
        0) {
        return; /* the variant belongs to operations that were not asked for */
    }
    text_add(out, "  %-14s %5zu %5zu %5zu %5zu", where->variant, total.counts[STATUS_PASS],
             total.counts[STATUS_FAIL], total.counts[STATUS_SKIP], total.counts[STATUS_ERROR]);
    if (total.worst) {
        text_add(out, "  %.2f in %s", total.worst->result.worst_fraction, total.worst->which->name);
    }
    text_add(out, "\n");
    add_skips(out, &report->results, where);
}

static void add_table(text *out, const check_report *report)
{
    text_add(out, "%-16s %5s %5s %5s %5s  %s\n", "device, variant", "pass", "fail", "skip", "error",
             "worst error / limit");
    const fleet_device *previous = NULL;
    for (size_t index = 0; index < report->group->target_count; index++) {
        const target *where = &report->group->targets[index];
        const ak_device_info *info = &where->on->info;
        if (where->on != previous) {
            text_add(out, "%s  %s, %s%s\n", info->id, info->name, info->driver,
                     device_is_software(info) && !device_is_foreign(info) ? " [software]" : "");
        }
        previous = where->on;
        add_target(out, report, where);
    }
}

static void add_verdict(text *out, const check_report *report)
{
    static const char *const words[STATUS_COUNT] = {"PASS", "FAIL", "NOTHING RAN", "ERROR"};
    size_t reduced = 0;
    size_t sampled = 0;
    size_t fitted = 0;
    bool any_gpu = false;
    for (size_t index = 0; index < report->results.count; index++) {
        const case_result *item = &report->results.items[index];
        bool software = device_is_software(&item->where->on->info);
        reduced += item->result.status != STATUS_SKIP && check_is_reduced(item);
        fitted += glob_matches("fitted*", item->result.note);
        sampled += item->result.checked_rows < item->result.total_rows;
        any_gpu |= device_is_foreign(&item->where->on->info) ||
                   (!software && item->result.status == STATUS_PASS);
    }
    text_add(out, "\n");
    if (report->results.shared_count > 0) {
        text_add(out, "The software devices shared the cases. --device ID runs them all on one.\n");
    }
    if (reduced > 0) {
        text_add(out, "%zu large cases ran at a reduced size on software devices.\n", reduced);
    }
    if (fitted > 0) {
        text_add(out, "%zu cases ran in another shape or type, which the kernel takes.\n", fitted);
    }
    if (sampled > 0) {
        text_add(out, "%zu large cases were compared on a sample of their rows.\n", sampled);
    }
    tally total = check_tally(report, NULL);
    case_status verdict = check_verdict(report);
    text_add(out, "%s%s: %zu passed, %zu failed, %zu skipped, %zu errors", words[verdict],
             verdict == STATUS_PASS && !any_gpu ? " on software drivers only" : "",
             total.counts[STATUS_PASS], total.counts[STATUS_FAIL], total.counts[STATUS_SKIP],
             total.counts[STATUS_ERROR] + report->incidents.count);
    text_add(out,
             " (%.1f s, seed %" PRIu64 ", %" PRIu64 " programs compiled, %" PRIu64 " cached)\n",
             report->seconds, report->seed, report->cache.compiled, report->cache.hits);
}

static bool is_explained(const case_result *item)
{
    return item->explained && (item->explained->cause[0] || item->explained->shrunk[0]);
}

/* Those with a cause come last, where they are seen. */
static void add_cases(text *out, const check_report *report, bool every_case)
{
    const case_result *end = report->results.items + report->results.count;
    size_t bad_counts[STATUS_COUNT] = {0};
    size_t spare_count = 0;
    for (const case_result *item = report->results.items; item < end; item++) {
        bool is_bad = item->result.status == STATUS_FAIL || item->result.status == STATUS_ERROR;
        if (is_explained(item) || !(every_case || is_bad || item->result.relative.count > 0)) {
            continue;
        }
        if (!every_case && device_is_foreign(&item->where->on->info) &&
            ++bad_counts[item->result.status] > MAX_FOREIGN_FAILURES) {
            spare_count++;
        } else {
            add_case(out, report, item);
        }
    }
    if (spare_count > 0) {
        text_add(out, "... and %zu more, which --verbose and the reports show\n", spare_count);
    }
    for (const case_result *item = report->results.items; item < end; item++) {
        if (is_explained(item)) {
            add_case(out, report, item);
        }
    }
}

void check_print(const check_report *report, bool every_case, FILE *stream)
{
    text out = {0};
    add_cases(&out, report, every_case);
    for (size_t index = 0; index < report->incidents.count; index++) {
        text_add(&out, "error outside the cases: %s\n", report->incidents.reasons[index]);
    }
    text_add(&out, "%s", out.length ? "\n" : "");
    add_table(&out, report);
    add_verdict(&out, report);
    text_print(&out, stream);
}
