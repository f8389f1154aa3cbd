#include "cli/commands.h"
#include "report/manifest.h"

#include <string.h>

typedef struct compile_job {
    const command_line *line;
    manifest out;
    text prose;
    bool is_default_set;
} compile_job;

/* What cannot be served is skipped, and a case that the library must refuse has no program. */
static ak_status add_variant(compile_job *job, const char *name, const test_case *row,
                             const char *variant)
{
    ak_plan_options options = {.struct_size = sizeof options,
                               .splits = row->splits,
                               .variant = variant,
                               .tunables = job->line->tunables};
    problem subject;
    ak_status status = case_define(row, &subject) ? AK_OK : AK_ERROR_INVALID;
    THEN(status, manifest_add(&job->out, name, &subject, &options));
    problem_free(&subject);
    if (status == AK_OK) {
        text_add(&job->prose, "%-14s %s\n", manifest_last_variant(&job->out), name);
    } else if (status == AK_ERROR_UNSUPPORTED || status == AK_ERROR_OUT_OF_MEMORY) {
        manifest_add_skip(&job->out, name, failure_message());
        text_add(&job->prose, "%-14s %s: %s\n", "skipped", name, failure_message());
        return AK_ERROR_UNSUPPORTED;
    }
    return status;
}

/* The default set also has what a device falls back to. */
static ak_status add_case(compile_job *job, const char *name, const test_case *row)
{
    const operation *kind = row->builder->operation;
    const char *last = kind->last_variant ? kind->last_variant : "portable";
    ak_status status = add_variant(job, name, row, job->line->variant);
    if (status == AK_OK && job->is_default_set && !job->line->variant &&
        strcmp(manifest_last_variant(&job->out), last) != 0) {
        status = add_variant(job, name, row, last);
    }
    return status == AK_ERROR_UNSUPPORTED ? AK_OK : status;
}

static ak_status add_cases(compile_job *job, const selection *chosen)
{
    ak_status status = AK_OK;
    size_t count = job->is_default_set ? compile_suite.count : chosen->count;
    for (size_t index = 0; index < count && status == AK_OK; index++) {
        const test_case *row =
            job->is_default_set ? &compile_suite.cases[index] : chosen->cases[index].row;
        const char *name = job->is_default_set ? row->name : chosen->cases[index].name;
        if (job->line->list) {
            text_add(&job->prose, "%s\n", name);
        } else if (!case_breaks_a_rule(row)) {
            status = add_case(job, name, row);
        }
    }
    bool has_extras = job->is_default_set && !job->line->variant && !job->line->list;
    for (const bare_programs *row = compile_extras; has_extras && row->name && status == AK_OK;
         row++) {
        status = manifest_add_bare(&job->out, row);
        if (status == AK_ERROR_UNSUPPORTED) {
            manifest_add_skip(&job->out, row->name, failure_message());
            status = AK_OK;
        }
    }
    return status;
}

static exit_status write_programs(compile_job *job, ak_context *context, const selection *chosen)
{
    const command_line *line = job->line;
    if (!line->profile || !line->out_dir) {
        failure_set("compile needs --out DIR and --profile, which is one of:");
        for (uint32_t index = 0; ak_offline_record_name(index); index++) {
            failure_set("%s %s", failure_message(), ak_offline_record_name(index));
        }
        return EXIT_BAD_INPUT;
    }
    ak_status status = manifest_open(&job->out, context, line->profile, line->out_dir);
    THEN(status, add_cases(job, chosen));
    if (status != AK_OK) {
        return exit_status_of(status);
    }
    if (cJSON_GetArraySize(job->out.cases) == 0) {
        failure_set("there is no case to compile for %s", line->profile);
        return EXIT_NOTHING_RAN;
    }
    if (!manifest_write(&job->out)) {
        return EXIT_BAD_INPUT;
    }
    text_add(&job->prose, "\nWrote %d programs and manifest.json to %s\n",
             cJSON_GetArraySize(job->out.programs), line->out_dir);
    return EXIT_PASSED;
}

exit_status command_compile(const invocation *call)
{
    const command_line *line = call->line;
    compile_job job = {.line = line,
                       .is_default_set = line->shape[0] == 0 && line->suites.length == 0 &&
                                         !line->filter && !line->full};
    case_request request;
    exit_status status = case_request_create(&request, line) ? EXIT_PASSED : EXIT_BAD_INPUT;
    if (status == EXIT_PASSED) {
        status = line->list ? exit_status_of(add_cases(&job, &request.chosen))
                            : write_programs(&job, call->context, &request.chosen);
    }
    text_print(&job.prose, call->prose);
    manifest_close(&job.out);
    case_request_free(&request);
    return status == EXIT_PASSED ? status : complain(status);
}
