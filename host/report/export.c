#include "report/export.h"

#include "files/problem_file.h"
#include "ops/table.h"
#include "reference/reference.h"
#include "report/json.h"
#include "support/interrupt.h"
#include "support/random.h"
#include "support/system.h"

static const char *why_row_stays(const test_case *row, const export_request *request)
{
    if (case_breaks_a_rule(row) || (row->flags & CASE_WILD_PAGES)) {
        return "it breaks a rule on purpose";
    }
    if (row->junk.slots && !(row->flags & CASE_SAME_BITS)) {
        return "NaN in its inputs reaches some results, which then have no right value";
    }
    if (row->spare_rows) {
        return "other libraries do not write the rows outside its sequences";
    }
    if (row->flags & CASE_TRAINING) {
        return "it is a training loop, not one call";
    }
    const operation *kind = row->builder->operation;
    if (!operation_is_offered(kind->forward ? kind->forward : kind, true)) {
        return "verify does not judge this operation";
    }
    return case_is_left_out(row, !request->full_size) ? "it is large; --full-size writes it" : NULL;
}

static const char *why_problem_stays(const problem *subject)
{
    bool has_answers = false;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        ak_dtype dtype = subject->tensors[slot].dtype;
        has_answers |= problem_has_output(subject, slot) && subject->tensors[slot].size_bytes > 0;
        if (dtype && element_type_of(dtype)->block_elements > 1) {
            return "safetensors has no quantised types";
        }
    }
    return has_answers ? NULL : "its results are empty";
}

static bool write_tensors(const char *folder, const char *name, const problem *subject,
                          const array *tensors)
{
    text path = {0};
    text_add(&path, "%s/%s.safetensors", folder, name);
    bool written = problem_write_tensors(path.bytes, subject, tensors);
    text_free(&path);
    return written;
}

static bool write_files(const char *folder, const problem *subject, const text *arguments)
{
    array inputs[MAX_SLOTS] = {0};
    problem answers = {0};
    expectation expected = {0};
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        inputs[slot] = problem_has_output(subject, slot) ? (array){0} : subject->tensors[slot];
    }
    text path = {0};
    text_add(&path, "%s/options.txt", folder);
    byte_span line[] = {{arguments->bytes, arguments->length}, {"\n", 1}};
    bool ready = subject->operation->reference(subject, &(reference_params){0}, &expected) &&
                 expectation_to_arrays(&expected, subject, answers.tensors);
    /* New inputs must not be left beside an older export's answers. */
    interrupt_hold();
    bool written = ready && system_make_directories(folder) &&
                   write_tensors(folder, "inputs", subject, inputs) &&
                   write_tensors(folder, "answers", subject, answers.tensors) &&
                   system_write_file(path.bytes, line, COUNT_OF(line));
    interrupt_release();
    text_free(&path);
    expectation_free(&expected);
    problem_free(&answers);
    return written;
}

static bool write_case(const char *name, const problem *subject, const export_request *request,
                       cJSON *entry)
{
    text folder = {0};
    text arguments = {0};
    problem_options options = subject->options;
    options.layout_given = true;
    text_add(&folder, "%s/%s", request->directory, name);
    options_add_arguments(&arguments, subject->operation->options, &(problem_options){0}, &options);
    json_add_text(entry, "operation", subject->operation->name);
    json_add_text(entry, "options", text_string(&arguments));
    bool written = write_files(folder.bytes, subject, &arguments);
    text_free(&folder);
    text_free(&arguments);
    return written;
}

static bool export_case(const selected_case *one, const export_request *request, cJSON *written,
                        cJSON *skipped)
{
    test_case row = case_sized_for(one->row, !request->full_size);
    problem subject = {0};
    const char *reason = why_row_stays(one->row, request);
    bool sound = reason || case_define(&row, &subject);
    if (sound) {
        reason = reason ? reason : why_problem_stays(&subject);
        cJSON *entry = json_append_object(reason ? skipped : written);
        json_add_text(entry, "name", one->name);
        if (reason) {
            json_add_text(entry, "reason", reason);
        } else {
            sound =
                row.builder->fill(&row, random_key_of_name(request->seed, row.name), 0, &subject) &&
                (!row.builder->prepare_export || row.builder->prepare_export(&subject)) &&
                write_case(one->name, &subject, request, entry);
        }
    }
    problem_free(&subject);
    return sound || FAIL("%s: %s", one->name, failure_message());
}

bool export_cases(const selection *chosen, const export_request *request, size_t *written_count)
{
    cJSON *index = json_create_report("check");
    json_add_count(index, "seed", request->seed);
    cJSON *written = cJSON_AddArrayToObject(index, "cases");
    cJSON *skipped = cJSON_AddArrayToObject(index, "skipped");
    bool sound = system_make_directories(request->directory);
    for (size_t done = 0; sound && done < chosen->count; done++) {
        request->progress("exporting", done, chosen->count, chosen->cases[done].name);
        sound = export_case(&chosen->cases[done], request, written, skipped);
    }
    if (!sound) {
        cJSON_Delete(index);
        return false;
    }
    *written_count = (size_t)cJSON_GetArraySize(written);
    text path = {0};
    text_add(&path, "%s/cases.json", request->directory);
    sound = json_write_report(index, path.bytes);
    text_free(&path);
    return sound;
}
