#include "cli/commands.h"
#include "files/problem_file.h"

#include <string.h>

/* The results, and what produced them. */
typedef struct computation {
    array outputs[MAX_SLOTS];
    const char *backend;
    text device, variant;
    bool software;
    double ms;
} computation;

static bool uses_reference(const command_line *line)
{
    return line->device && strcmp(line->device, "cpu") == 0;
}

static ak_status compute_on_host(const problem *subject, computation *done)
{
    done->backend = "cpu";
    text_add(&done->device, "cpu");
    text_add(&done->variant, "reference");
    expectation expected = {0};
    double start = system_seconds();
    bool computed = subject->operation->reference(subject, &(reference_params){0}, &expected) &&
                    expectation_to_arrays(&expected, subject, done->outputs);
    done->ms = (system_seconds() - start) * 1e3;
    expectation_free(&expected);
    return computed ? AK_OK : AK_ERROR_OUT_OF_MEMORY;
}

static ak_status run_trial(trial *run, computation *done)
{
    ak_device_info info = {.struct_size = sizeof info};
    ak_stream *stream = NULL;
    ak_status status = noting_failure(ak_device_get_info(run->device, &info));
    if (status == AK_OK) {
        done->backend = device_backend(&info);
        done->software = device_is_software(&info);
        text_add(&done->device, "%s", info.name);
        text_add(&done->variant, "%s", run->plan_info.variant);
        status = noting_failure(ak_stream_create(run->device, NULL, &stream));
    }
    THEN(status, trial_upload(run));
    if (status == AK_OK) {
        double start = system_seconds();
        status = trial_execute(run, stream);
        done->ms = (system_seconds() - start) * 1e3;
    }
    ak_stream_destroy(stream);
    return status == AK_OK ? trial_download(run, done->outputs) : status;
}

static ak_status compute_on_device(const invocation *call, const problem *subject,
                                   computation *done)
{
    ak_plan_options options = {.struct_size = sizeof options,
                               .variant = call->line->variant,
                               .tunables = call->line->tunables};
    ak_device *device = NULL;
    trial run = {0};
    ak_status status = noting_failure(ak_device_open(call->context, call->line->device, &device));
    THEN(status, trial_open(&run, subject, device, &options));
    THEN(status, run_trial(&run, done));
    trial_close(&run);
    ak_device_close(device);
    return status;
}

static bool write_report(const invocation *call, const problem *subject, const computation *done)
{
    cJSON *report = json_create_report("compute");
    cJSON *entry = json_append_object(cJSON_AddArrayToObject(report, "cases"));
    json_add_text(entry, "name", subject->operation->name);
    json_add_text(entry, "backend", done->backend);
    json_add_text(entry, "device", text_string(&done->device));
    cJSON_AddBoolToObject(entry, "software", done->software);
    json_add_text(entry, "variant", text_string(&done->variant));
    json_add_text(entry, "status", "pass");
    json_add_real(entry, "ms", done->ms);
    return write_plain_report(call, report);
}

static bool deliver(const invocation *call, const problem *subject, const computation *done)
{
    if (!problem_write_tensors(call->line->out, subject, done->outputs)) {
        return false;
    }
    text out = {0};
    text_add(&out, "%s on %s%s (%s, %s) in %.2f ms: wrote %s\n", subject->operation->name,
             text_string(&done->device), done->software ? " [software]" : "", done->backend,
             text_string(&done->variant), done->ms, call->line->out);
    text_print(&out, call->prose);
    return !call->line->json || write_report(call, subject, done);
}

static bool read_problem(const invocation *call, tensor_set *set, problem *subject)
{
    const command_line *line = call->line;
    if (line->operand_count < 2 || !line->out) {
        return FAIL("compute needs an operation, an input file and --out FILE");
    }
    if (uses_reference(line) && (line->variant || line->require_gpu)) {
        return FAIL("--device cpu cannot go with %s",
                    line->variant ? "--variant" : "--require-gpu");
    }
    const operation *kind = operation_request(line, "compute", &subject->options);
    tensor_sources sources = {.operands = line->operands + 1,
                              .count = line->operand_count - 1,
                              .destinations = {line->out, line->json}};
    if (!kind || !tensor_set_read(set, kind, &sources) || !problem_assemble(set, subject)) {
        return false;
    }
    text notes = {0};
    problem_add_notes(set, subject, &notes);
    text_print(&notes, call->prose);
    return true;
}

exit_status command_compute(const invocation *call)
{
    tensor_set set = {0};
    problem subject = {.placement = {.unguarded_inputs = true}};
    computation done = {0};
    ak_status status = AK_ERROR_INVALID;
    if (read_problem(call, &set, &subject)) {
        status = uses_reference(call->line) ? compute_on_host(&subject, &done)
                                            : compute_on_device(call, &subject, &done);
    }
    if (status == AK_OK && !deliver(call, &subject, &done)) {
        status = AK_ERROR_IO;
    }
    outputs_free(done.outputs);
    text_free(&done.device);
    text_free(&done.variant);
    tensor_set_free(&set);
    return status == AK_OK ? EXIT_PASSED : complain(exit_status_of(status));
}
