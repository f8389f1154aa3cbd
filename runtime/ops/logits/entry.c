/* The entry points of cross-entropy and sampling. */
#include "ops/logits/plan.h"

#include "base/arithmetic.h"
#include "ops/common/tensor.h"

/* NOLINTNEXTLINE(misc-redundant-expression): their being equal is the point */
_Static_assert(IGNORED_TARGET == AK_IGNORED_TARGET, "the kernel has a copy of its own");

static const char *const from_logits = "the plan is for logits: its hidden_size is 0";
static const char *const from_hidden = "the plan is for hidden states: it has a hidden_size";

static ak_status read_desc(const ak_logits_desc *given, ak_operation operation,
                           ak_logits_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, chunk_columns));
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags,
                                operation == AK_OP_CROSS_ENTROPY ? AK_LOGITS_GRADIENTS : 0));
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    AK_TRY(ak_field_check_range("vocabulary_size", desc->vocabulary_size, 1, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("hidden_size", desc->hidden_size, 0, AK_MAX_HIDDEN_SIZE));
    return ak_field_check_range("max_rows", desc->max_rows, 1, AK_MAX_LENGTH);
}

static ak_status make_plan(ak_device *device, ak_operation operation, const ak_logits_desc *desc,
                           const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_logits_design blank = {0};
    AK_TRY(read_desc(desc, operation, &blank.desc));
    const ak_plan_request request = {
        .operation = operation,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = AK_MAX(blank.desc.hidden_size, 1),
        .complete = ak_logits_design_complete,
        .self_test = ak_logits_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

ak_status ak_cross_entropy_plan(ak_device *device, const ak_logits_desc *desc,
                                const ak_plan_options *options, ak_plan **plan)
{
    return make_plan(device, AK_OP_CROSS_ENTROPY, desc, options, plan);
}

ak_status ak_sample_plan(ak_device *device, const ak_logits_desc *desc,
                         const ak_plan_options *options, ak_plan **plan)
{
    return make_plan(device, AK_OP_SAMPLE, desc, options, plan);
}

/* The operation has filled the rows after the first three. */
static ak_status check_and_record(ak_stream *stream, const ak_plan *plan, const ak_tensor *logits,
                                  const ak_tensor *hidden, const ak_tensor *weight,
                                  ak_tensor_row rows[AK_LOGITS_WORKSPACE + 1], ak_logits_call *call)
{
    const ak_logits_design *design = (const ak_logits_design *)plan->design;
    const ak_logits_desc *desc = &design->desc;
    const char *no_logits = desc->hidden_size ? from_hidden : NULL;
    const char *no_hidden = desc->hidden_size ? NULL : from_logits;
    rows[AK_LOGITS_INPUT] =
        (ak_tensor_row){"logits", logits, "(N, V)", desc->dtype, .refusal = no_logits};
    rows[AK_LOGITS_HIDDEN] =
        (ak_tensor_row){"hidden", hidden, "(N, D)", desc->dtype, .refusal = no_hidden};
    rows[AK_LOGITS_WEIGHT] =
        (ak_tensor_row){"weight", weight, "(V, D)", desc->dtype, .refusal = no_hidden};
    ak_axis axes[] = {
        {"N", "row count", AK_AT_MOST(desc->max_rows)},
        {"V", "vocabulary size", AK_PLANNED(desc->vocabulary_size)},
        {"D", "hidden size", AK_PLANNED(desc->hidden_size)},
        {"1", "size", 1, .source = "a mean"},
        {"2", "size", 2, .source = "a report"},
        {0},
    };
    ak_checked_tensor at[AK_LOGITS_WORKSPACE + 1];
    AK_TRY(ak_tensors_check(plan, rows, AK_COUNT(at), axes, at));
    call->row_count = (uint32_t)axes[0].size;
    for (uint32_t tensor = 0; tensor < AK_COUNT(at); tensor++)
        call->operands[tensor] = ak_tensor_operand(&at[tensor], -1, -1, 0);
    return ak_logits_schedule(design, call, AK_RECORDER(stream, plan->programs));
}

ak_status ak_cross_entropy_run(ak_stream *stream, const ak_plan *plan,
                               const ak_cross_entropy_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_CROSS_ENTROPY));
    ak_cross_entropy_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, reserved));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, AK_CROSS_ENTROPY_SCALE_SET));
    AK_TRY(ak_field_check_range("args.reserved", own.reserved, 0, 0));
    AK_TRY(ak_field_check_finite("gradient_scale", own.gradient_scale));
    const ak_logits_desc *desc = &((const ak_logits_design *)plan->design)->desc;
    const char *unplanned =
        desc->flags & AK_LOGITS_GRADIENTS ? NULL : "the plan was made without AK_LOGITS_GRADIENTS";
    const char *no_logits = desc->hidden_size ? from_hidden : unplanned;
    const char *no_hidden = desc->hidden_size ? unplanned : from_logits;
    const uint32_t on_request = AK_OUTPUT | AK_OPTIONAL;
    /* clang-format off */
    ak_tensor_row rows[] = {
        [AK_LOGITS_TOKENS] = {"targets", own.targets, "(N)", AK_I32, .use = AK_INPUT},
        [AK_LOGITS_LOSS] = {"loss", own.loss, "(1)", AK_F32, .use = AK_OUTPUT},
        [AK_LOGITS_ROW_LOSSES] = {"row_losses", own.row_losses, "(N)", AK_F32, .use = on_request},
        [AK_LOGITS_REPORT] = {"report", own.report, "(2)", AK_I32, .use = on_request},
        [AK_LOGITS_DLOGITS] = {"dlogits", own.dlogits, "(N, V)", desc->dtype, on_request, no_logits, .replaces = 1 << AK_LOGITS_INPUT},
        [AK_LOGITS_DHIDDEN] = {"dhidden", own.dhidden, "(N, D)", desc->dtype, on_request, .refusal = no_hidden},
        [AK_LOGITS_DWEIGHT] = {"dweight", own.dweight, "(V, D)", desc->dtype, on_request, .refusal = no_hidden},
        [AK_LOGITS_WORKSPACE] = AK_WORKSPACE_ROW(&own),
    };
    /* clang-format on */
    const bool is_set = own.gradient_scale != 0 || (own.flags & AK_CROSS_ENTROPY_SCALE_SET);
    ak_logits_call call = {.gradient_scale = is_set ? own.gradient_scale : 1};
    return check_and_record(stream, plan, own.logits, own.hidden, own.weight, rows, &call);
}

ak_status ak_sample_run(ak_stream *stream, const ak_plan *plan, const ak_sample_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_SAMPLE));
    ak_sample_args own;
    AK_TRY(AK_STRUCT_READ("args", args, &own, reserved));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, AK_SAMPLE_TEMPERATURE_SET));
    AK_TRY(ak_field_check_range("args.reserved", own.reserved, 0, 0));
    AK_TRY(ak_field_check_finite("temperature", own.temperature));
    if (own.temperature < 0)
        return ak_fail(AK_ERROR_INVALID, "temperature is %g; it must not be negative",
                       own.temperature);
    if (own.temperature == 0 && !(own.flags & AK_SAMPLE_TEMPERATURE_SET))
        return ak_fail(AK_ERROR_INVALID,
                       "temperature is 0 without AK_SAMPLE_TEMPERATURE_SET; add the flag to take "
                       "each row's maximum, or give 1 to sample from the logits as they are");
    ak_tensor_row rows[] = {
        [AK_LOGITS_TOKENS] = {"tokens", own.tokens, "(N)", AK_I32, .use = AK_OUTPUT},
        [AK_LOGITS_WORKSPACE] = AK_WORKSPACE_ROW(&own),
    };
    ak_logits_call call = {
        .temperature = own.temperature, .seed = own.seed, .row_offset = own.row_offset};
    return check_and_record(stream, plan, own.logits, own.hidden, own.weight, rows, &call);
}
