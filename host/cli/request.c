/* What a command line asks to be run: cases, or an operation on files. */
#include "cli/commands.h"

#include <inttypes.h>
#include <stdlib.h>

static void describe_own_case(case_request *request, const command_line *line)
{
    const int64_t *sizes = line->shape;
    case_shape shape = {.batch = sizes[0],
                        .head_count = sizes[1],
                        .kv_head_count = line->kv_heads.set ? line->kv_heads.whole : sizes[1],
                        .q_len = sizes[2],
                        .kv_len = line->kv_len.set ? line->kv_len.whole : sizes[2],
                        .head_size = sizes[3]};
    test_case *own = &request->own;
    *own = (test_case){
        .name = request->own_name, .builder = shape_builder, .shape = shape, .dtype = line->dtype};
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        if (line->cache_types & TYPE_BIT(dtype)) {
            own->k_dtype = own->v_dtype = dtype;
        }
    }
    (void)command_line_read_options(line, shape_builder->operation, &own->options);
    (void)snprintf(request->own_name, sizeof request->own_name,
                   "%s-%" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64,
                   element_type_of(case_dtype(own, 0))->name, sizes[0], sizes[1], sizes[2],
                   sizes[3]);
    if (own->options.layout == LAYOUT_THD) {
        int32_t *lengths = allocate(2 * (size_t)shape.batch, sizeof *lengths);
        for (int64_t index = 0; index < shape.batch; index++) {
            lengths[index] = (int32_t)shape.q_len;
            lengths[shape.batch + index] = (int32_t)shape.kv_len;
        }
        request->own_lengths = lengths;
        own->q_lens = (length_list){lengths, shape.batch};
        own->kv_lens = (length_list){lengths + shape.batch, shape.batch};
    }
}

static bool check_own_case(const test_case *own, const command_line *line)
{
    if (line->suites.length > 0 || line->full) {
        return FAIL("--shape cannot go with %s", line->full ? "--full" : "--suite");
    }
    if (line->cache_types & (line->cache_types - 1)) {
        return FAIL("--shape takes one --cache-type");
    }
    if (own->shape.head_count % own->shape.kv_head_count != 0) {
        return FAIL("--kv-heads is %" PRId64 ", which does not divide the %" PRId64
                    " heads of --shape",
                    own->shape.kv_head_count, own->shape.head_count);
    }
    problem subject;
    bool valid = case_define(own, &subject) || FAIL("--shape: %s", failure_message());
    problem_free(&subject);
    return valid;
}

call_settings call_settings_of(const command_line *line)
{
    return (call_settings){.dtype = line->dtype ? line->dtype : AK_F16,
                           .cache_types = line->cache_types,
                           .context = line->context.whole};
}

static bool select_model_calls(case_request *request, const command_line *line)
{
    const char *other = line->full ? "--full" : line->suites.length > 0 ? "--suite" : NULL;
    other = other ? other
                  : command_line_find(line, GROUP_SHAPE | GROUP_OWN_CASE, "--dtype --cache-type");
    if (other) {
        return FAIL("--model cannot go with %s", other);
    }
    model *subject = model_read(&line->fit.model, BASE_DECODER);
    call_settings settings = call_settings_of(line);
    settings.only_timed = true;
    settings.shrinks_on_software = !line->full_size;
    bool created = subject && model_calls_create(&request->calls, subject, &settings) &&
                   (request->calls.count > 0 || FAIL("the model has no attention to tune"));
    free(subject);
    model_calls_select(&request->calls, line->filter, &request->chosen);
    return created;
}

bool case_request_create(case_request *request, const command_line *line)
{
    *request = (case_request){0};
    if (line->fit.model.config) {
        return select_model_calls(request, line);
    }
    if (line->context.set) {
        return FAIL("--context needs --model");
    }
    selection_rules rules = {.suites = line->suites.bytes,
                             .filter = line->filter,
                             .full = line->full,
                             .full_size = line->full_size,
                             .names_variant = line->variant != NULL};
    const char *shape_option = command_line_find(line, GROUP_SHAPE | GROUP_OWN_CASE, "");
    if (line->shape[0] > 0) {
        describe_own_case(request, line);
        rules.own_case = &request->own;
        if (!check_own_case(&request->own, line)) {
            return false;
        }
    } else if (shape_option) {
        return FAIL("%s describes your own problem, so it needs --shape", shape_option);
    }
    bool created = selection_create(&request->chosen, &rules);
    if (created && line->kernel.spec) {
        foreign_select(&request->chosen, &line->kernel, &rules);
    }
    return created;
}

void case_request_free(case_request *request)
{
    selection_free(&request->chosen);
    free(request->own_lengths);
    model_calls_free(&request->calls);
}

exit_status list_cases(const command_line *line, const selection *chosen)
{
    if (line->json || line->junit || line->html) {
        return COMPLAIN(EXIT_BAD_INPUT, "--list runs nothing, so there is no report to write");
    }
    for (size_t index = 0; index < chosen->count; index++) {
        (void)puts(chosen->cases[index].name);
    }
    return EXIT_PASSED;
}

const operation *operation_request(const command_line *line, const char *command,
                                   problem_options *options)
{
    const operation *kind = operation_named(line->operands[0]);
    if (!kind) {
        failure_set("there is no operation \"%s\"; see `attnkit %s --help`", line->operands[0],
                    command);
        return NULL;
    }
    return command_line_read_options(line, kind, options) ? kind : NULL;
}
