#include "ops/common/plan.h"

#include <stdio.h>
#include <string.h>

#include "device/context.h"
#include "device/offline.h"
#include "plan/candidates.h"
#include "stream/stream.h"

enum {
    MOST_SCRATCH_BYTES = 256 /* of a thread: a quarter of its registers on AMD, half on Intel */
};

/* A program's note: empty when it passed its self-test. */
typedef struct verdict {
    char failure[160];
} verdict;

static ak_status prove_program(const ak_plan *plan, const ak_plan_request *request, uint32_t index)
{
    ak_program_store *store = plan->device->programs;
    verdict note = {""};
    if (!ak_program_load_note(store, plan->programs[index], &note, sizeof note)) {
        const ak_status status = request->self_test(plan, index);
        if (status != AK_OK && status != AK_ERROR_SELF_TEST)
            return status; /* a timeout or lack of memory says nothing about the program */
        if (status != AK_OK)
            ak_append(note.failure, sizeof note.failure, "%s", ak_last_error());
        ak_program_save_note(store, plan->programs[index], &note, sizeof note);
    }
    if (note.failure[0])
        return ak_fail(AK_ERROR_SELF_TEST, "%.*s", (int)sizeof note.failure, note.failure);
    return AK_OK;
}

ak_status ak_plan_design_variant(ak_plan *plan, const ak_plan_request *request,
                                 const ak_variant *variant, const ak_tunable_values *values,
                                 uint32_t splits)
{
    ak_design *design = plan->design;
    memcpy(design, request->blank, request->design_bytes);
    design->target = &plan->device->target;
    design->variant = variant;
    design->layouts = ak_device_is_offline(plan->device)
                          ? ak_offline_layouts(plan->device)
                          : (ak_layout_source){ak_plan_measure_layout, plan};
    design->values = *values;
    design->splits = splits;
    return ak_design_complete(design, request->complete);
}

/* A tuning covers a class of problems, and need not suit each of them. */
static ak_status design_tuned(ak_plan *plan, const ak_plan_request *request,
                              const ak_variant *variant, const ak_plan_options *options)
{
    ak_tunable_values asked = {{0}};
    ak_tunable_values tuned = {{0}};
    ak_target_find_tuning(&plan->device->target, variant, request->dtype, request->size,
                          request->phase, &tuned);
    if (options->tunables) {
        AK_TRY(ak_tunables_parse(variant, options->tunables, &asked));
        AK_TRY(ak_tunables_parse(variant, options->tunables, &tuned));
    }
    const ak_status status =
        ak_plan_design_variant(plan, request, variant, &tuned, options->splits);
    if (status != AK_ERROR_UNSUPPORTED || memcmp(&asked, &tuned, sizeof asked) == 0)
        return status;

    char reason[AK_REASON_BYTES] = "";
    char places[AK_MESSAGE_BYTES] = "";
    ak_append(reason, sizeof reason, "%s", ak_last_error());
    ak_target_name_tunings(&plan->device->target, variant, request->dtype, request->size,
                           request->phase, places, sizeof places);
    AK_TRY(ak_plan_design_variant(plan, request, variant, &asked, options->splits));
    ak_append(plan->passed_over, sizeof plan->passed_over, "%s%s as tuned: %s",
              plan->passed_over[0] ? "; " : "", variant->name, reason);
    ak_log(plan->device->logger, AK_LOG_WARNING, "%s uses its defaults, not its tuning: %s; see %s",
           variant->name, reason, places);
    return AK_OK;
}

ak_status ak_plan_check_spills(const ak_plan *plan)
{
    for (uint32_t i = 0; i < plan->design->program_count; i++) {
        const uint32_t bytes =
            plan->device->backend->program_scratch_bytes(plan->programs[i]->handle);
        if (bytes > MOST_SCRATCH_BYTES)
            return ak_fail(AK_ERROR_UNSUPPORTED, "%s spills %u bytes in each thread",
                           plan->design->programs[i].name, bytes);
    }
    return AK_OK;
}

/* Unless `spills` is NULL, a variant that spills heavily is refused, and sets it. */
static ak_status build_variant(ak_plan *plan, const ak_plan_request *request,
                               const ak_variant *variant, const ak_plan_options *options,
                               bool *spills)
{
    AK_TRY(ak_target_check_variant(&plan->device->target, variant));
    AK_TRY(design_tuned(plan, request, variant, options));
    const ak_design *design = plan->design;
    ak_tunables_format(variant, &design->values, plan->tunables, sizeof plan->tunables);
    if (ak_device_is_offline(plan->device))
        return ak_offline_report_programs(plan->device, design);
    for (uint32_t i = 0; i < design->program_count; i++) {
        bool compiled = false;
        AK_TRY(ak_program_get(plan->device->programs, &design->programs[i], &plan->programs[i],
                              &compiled));
        plan->compiled_count += compiled;
    }
    if (spills && ak_plan_check_spills(plan) != AK_OK) {
        *spills = true;
        return AK_ERROR_UNSUPPORTED;
    }
    for (uint32_t i = 0; i < design->program_count && variant->needs_self_test; i++)
        AK_TRY(prove_program(plan, request, i));
    return AK_OK;
}

static ak_status build_forced(ak_plan *plan, const ak_plan_request *request,
                              const ak_plan_options *options)
{
    uint64_t named = 0;
    AK_TRY(ak_variant_set_add(&named, options->variant));
    const char *operation = ak_operation_name(request->operation);
    const ak_variant *variant = ak_variant_find(request->operation, options->variant);
    if (!variant)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%s has no variant %s", operation, options->variant);
    const ak_status status = build_variant(plan, request, variant, options, NULL);
    if (ak_status_rules_out_variant(status))
        return ak_fail(status, "variant %s cannot serve this %s: %s", variant->name, operation,
                       ak_last_error());
    return status;
}

static ak_status build_first(ak_plan *plan, const ak_plan_request *request,
                             const ak_plan_options *options, bool *spills)
{
    const ak_variant *order[AK_MAX_VARIANTS];
    bool is_preferred = false;
    const uint32_t count =
        ak_target_rank_variants(&plan->device->target, request->operation, request->dtype,
                                request->size, request->phase, order, &is_preferred);
    if (is_preferred)
        ak_append(plan->passed_over, sizeof plan->passed_over, "the device's tuning prefers %s",
                  order[0]->name);
    ak_status status = AK_ERROR_UNSUPPORTED;
    for (uint32_t i = 0; i < count; i++) {
        /* What the user prefers has been timed, spills and all. */
        const bool is_timed = ak_target_user_prefers(&plan->device->target, order[i],
                                                     request->dtype, request->size, request->phase);
        status = build_variant(plan, request, order[i], options, is_timed ? NULL : spills);
        if (!ak_status_rules_out_variant(status))
            return status;
        ak_log(plan->device->logger, status == AK_ERROR_UNSUPPORTED ? AK_LOG_INFO : AK_LOG_WARNING,
               "passed over %s variant %s: %s", ak_operation_name(request->operation),
               order[i]->name, ak_last_error());
        ak_append(plan->passed_over, sizeof plan->passed_over, "%s%s: %.600s",
                  plan->passed_over[0] ? "; " : "", order[i]->name, ak_last_error());
    }
    return ak_fail(status, "no variant can serve this %s on %s: %s",
                   ak_operation_name(request->operation), plan->device->target.facts.name,
                   plan->passed_over);
}

/* Spills count against a variant only while another does without. */
static ak_status build_best(ak_plan *plan, const ak_plan_request *request,
                            const ak_plan_options *options)
{
    bool spills = false;
    const ak_status status = build_first(plan, request, options, &spills);
    if (!spills || !ak_status_rules_out_variant(status))
        return status;
    plan->passed_over[0] = '\0';
    return build_first(plan, request, options, NULL);
}

static ak_status read_options(const ak_plan_options *given, uint32_t max_splits,
                              ak_plan_options *options)
{
    *options = (ak_plan_options){0};
    if (given)
        AK_TRY(AK_STRUCT_READ("options", given, options, tunables));
    if (options->tunables && !options->variant)
        return ak_fail(AK_ERROR_INVALID,
                       "options.tunables is set without options.variant, which they belong to");
    return ak_field_check_range("options.splits", options->splits, 0, max_splits);
}

ak_status ak_plan_create(ak_device *device, const ak_plan_request *request,
                         const ak_plan_options *options, ak_plan **plan)
{
    ak_plan_options own;
    AK_TRY(read_options(options, request->max_splits, &own));
    ak_plan *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    made->device = device;
    made->design = ak_allocate(2, request->design_bytes);
    ak_status status = AK_ERROR_OUT_OF_MEMORY;
    if (made->design) {
        made->request = *request;
        made->request.blank = memcpy((char *)made->design + request->design_bytes, request->blank,
                                     request->design_bytes);
        status = own.variant ? build_forced(made, request, &own) : build_best(made, request, &own);
    }
    if (status != AK_OK) {
        ak_plan_destroy(made);
        return status;
    }
    *plan = made;
    return AK_OK;
}

void ak_plan_destroy(ak_plan *plan)
{
    if (plan)
        ak_free(plan->design);
    ak_free(plan);
}

ak_status ak_plan_get_info(const ak_plan *plan, ak_plan_info *info)
{
    AK_REQUIRE(plan);
    const ak_plan_info own = {
        .compiled_count = plan->compiled_count,
        .workspace_bytes = plan->design->workspace_bytes,
        .variant = plan->design->variant->name,
        .tunables = plan->tunables,
        .passed_over = plan->passed_over,
    };
    return AK_STRUCT_WRITE("info", info, &own, passed_over);
}

ak_tuning ak_plan_tuning(const ak_plan *plan)
{
    const ak_plan_request *request = &plan->request;
    return ak_tuning_for_class(plan->design, request->dtype, request->size, request->phase);
}

ak_status ak_plan_check_call(const ak_stream *stream, const ak_plan *plan, ak_operation operation)
{
    AK_REQUIRE(stream);
    AK_REQUIRE(plan);
    const ak_operation planned = plan->design->variant->operation;
    if (planned != operation)
        return ak_fail(AK_ERROR_INVALID, "plan is for %s, not for %s", ak_operation_name(planned),
                       ak_operation_name(operation));
    if (stream->device != plan->device)
        return ak_fail(AK_ERROR_INVALID, "stream belongs to another device than the plan");
    return AK_OK;
}

ak_status ak_recorder_take(void *user, const ak_launch *launch)
{
    const ak_recorder *recorder = user;
    const ak_device *device = recorder->stream->device;
    if (ak_device_is_offline(device)) {
        ak_offline_report_launch(device, launch);
        return AK_OK;
    }
    return ak_stream_run_launch(recorder->stream, recorder->programs[launch->program_index],
                                launch);
}
