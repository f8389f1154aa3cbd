#include "cli/verify.h"
#include "files/problem_file.h"
#include "verify/working_type.h"

static bool judge_with(const tensor_set *set, const problem_options *options, verify_report *report)
{
    return submission_create(&report->given, set, options) &&
           judge_submission(&report->given, UINT32_MAX, 0, &report->found);
}

void verify_report_free(verify_report *report)
{
    diagnosis_free(&report->causes);
    verdict_free(&report->found);
    submission_free(&report->given);
    text_free(&report->notes);
}

/* Wide inputs beside a 16-bit output were either rounded on the way in, or not at all. */
static bool judge_in_likely_type(const tensor_set *set, const problem_options *options,
                                 verify_report *report)
{
    bool exact = false;
    problem_options narrow = *options;
    narrow.working_type = options->working_type ? 0 : guess_working_type(set, &exact);
    if (!narrow.working_type) {
        return judge_with(set, options, report);
    }
    if (!judge_with(set, &narrow, report)) {
        return false;
    }
    const char *name = element_type_of(narrow.working_type)->name;
    text_add(&report->notes, "note: judged as a kernel in %s, %s; --dtype overrides that\n", name,
             exact ? "which holds the inputs and the output exactly"
                   : "the output's type, with the inputs rounded to it");
    verify_report wide = {0};
    if (!exact && report->found.wrong && judge_with(set, options, &wide) && !wide.found.wrong) {
        verify_report_free(report);
        *report = wide;
    } else {
        verify_report_free(&wide);
    }
    return true;
}

static exit_status conclude(const invocation *call, verify_report *report)
{
    int64_t compared_count = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        compared_count += report->found.results[slot].compared_count;
    }
    if (compared_count == 0) {
        return COMPLAIN(EXIT_NOTHING_RAN, "the results are empty, so nothing was judged");
    }
    problem_add_notes(report->given.set, &report->given.subject, &report->notes);
    verify_print_results(report, call->prose);
    report->causes = diagnose(&report->given, &report->found);
    verify_print_causes(report, call->prose);
    if ((call->line->json && !verify_write_json(report, call->line->json)) ||
        (call->line->junit && !verify_write_junit(call, report))) {
        return complain(report->found.wrong ? EXIT_WRONG_NUMBERS : EXIT_BAD_INPUT);
    }
    return report->found.wrong ? EXIT_WRONG_NUMBERS : EXIT_PASSED;
}

bool verify_files(const command_line *line, tensor_set *set, verify_report *report)
{
    problem_options options;
    const operation *kind = operation_request(line, "verify", &options);
    if (kind && kind->why_not_judged) {
        return FAIL("%s cannot be judged: %s", kind->name, kind->why_not_judged);
    }
    tensor_sources sources = {.operands = line->operands + 1,
                              .count = line->operand_count - 1,
                              .with_results = true,
                              .destinations = {line->json, line->junit}};
    double start = system_seconds();
    bool judged =
        kind && tensor_set_read(set, kind, &sources) && judge_in_likely_type(set, &options, report);
    report->ms = (system_seconds() - start) * 1e3;
    return judged;
}

exit_status command_verify(const invocation *call)
{
    const command_line *line = call->line;
    if (names_an_export(line)) {
        return verify_export(call);
    }
    if (line->operand_count < 2) {
        return COMPLAIN(EXIT_BAD_INPUT, "verify needs an operation and the files with its tensors, "
                                        "or a folder from `check --export`");
    }
    tensor_set set = {0};
    verify_report report = {0};
    exit_status status =
        verify_files(line, &set, &report) ? conclude(call, &report) : complain(EXIT_BAD_INPUT);
    verify_report_free(&report);
    tensor_set_free(&set);
    return status;
}
