/* The entry points of cross-entropy and sampling. */
#include "ops/logits/plan.h"

#include "ops/common/plan.h"
#include "ops/common/tensor_table.h"

/* NOLINTNEXTLINE(misc-redundant-expression): their being equal is the point */
_Static_assert(IGNORED_TARGET == AK_IGNORED_TARGET, "the kernel has a copy of its own");

static const char *const from_logits = "the plan is for logits: its hidden_size is 0";
static const char *const from_hidden = "the plan is for hidden states: it has a hidden_size";

static ak_status read_desc(const ak_logits_desc *given, ak_operation operation,
                           ak_logits_desc *desc)
{
    AK_TRY(ak_struct_read("desc", given, AK_SIZE_THROUGH(ak_logits_desc, chunk_columns), desc,
                          sizeof *desc));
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
        .size = blank.desc.vocabulary_size,
        .complete = ak_logits_design_complete,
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

/* A call's tensors before they are checked. The operation fills the rows after the first three. */
typedef struct given_tensors {
    const ak_tensor *logits, *hidden, *weight;
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
    ak_tensor_row rows[AK_LOGITS_WORKSPACE];
} given_tensors;

static ak_status check_and_record(ak_stream *stream, const ak_plan *plan, given_tensors *given,
                                  ak_logits_call *call)
{
    const ak_logits_design *design = (const ak_logits_design *)plan->design;
    const ak_logits_desc *desc = &design->desc;
    const char *no_logits = desc->hidden_size ? from_hidden : NULL;
    const char *no_hidden = desc->hidden_size ? NULL : from_logits;
    ak_tensor_row *rows = given->rows;
    rows[AK_LOGITS_INPUT] = (ak_tensor_row){
        "logits", given->logits, "(N, V)", desc->dtype, false, true, .refusal = no_logits};
    rows[AK_LOGITS_HIDDEN] = (ak_tensor_row){
        "hidden", given->hidden, "(N, D)", desc->dtype, false, true, .refusal = no_hidden};
    rows[AK_LOGITS_WEIGHT] = (ak_tensor_row){
        "weight", given->weight, "(V, D)", desc->dtype, false, true, .refusal = no_hidden};
    ak_axis axes[] = {
        {'N', "row count", desc->max_rows, NULL},
        {'V', "vocabulary size", desc->vocabulary_size, "the plan"},
        {'D', "hidden size", desc->hidden_size, "the plan"},
        {'1', "size", 1, "a mean"},
        {'2', "size", 2, "a report"},
        {0},
    };
    ak_checked_tensor at[AK_LOGITS_WORKSPACE + 1];
    AK_TRY(ak_workspace_check(plan->device, given->workspace, given->workspace_offset_bytes,
                              design->base.workspace_bytes, &at[AK_LOGITS_WORKSPACE]));
    AK_TRY(ak_tensor_table_check(plan->device, rows, AK_LOGITS_WORKSPACE, axes, at));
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
    AK_TRY(ak_struct_read("args", args, AK_SIZE_THROUGH(ak_cross_entropy_args, reserved), &own,
                          sizeof own));
    AK_TRY(ak_field_check_flags("args.flags", own.flags, AK_CROSS_ENTROPY_SCALE_SET));
    AK_TRY(ak_field_check_range("args.reserved", own.reserved, 0, 0));
    AK_TRY(ak_field_check_finite("gradient_scale", own.gradient_scale));
    const ak_logits_desc *desc = &((const ak_logits_design *)plan->design)->desc;
    const char *unplanned =
        desc->flags & AK_LOGITS_GRADIENTS ? NULL : "the plan was made without AK_LOGITS_GRADIENTS";
    const char *no_logits = desc->hidden_size ? from_hidden : unplanned;
    const char *no_hidden = desc->hidden_size ? unplanned : from_logits;
    /* clang-format off */
    given_tensors given = {own.logits, own.hidden, own.weight, own.workspace, own.workspace_offset_bytes, {
        [AK_LOGITS_TOKENS] = {"targets", own.targets, "(N)", AK_I32, .is_required = true},
        [AK_LOGITS_LOSS] = {"loss", own.loss, "(1)", AK_F32, true, .is_required = true},
        [AK_LOGITS_ROW_LOSSES] = {"row_losses", own.row_losses, "(N)", AK_F32, .is_output = true},
        [AK_LOGITS_REPORT] = {"report", own.report, "(2)", AK_I32, .is_output = true},
        [AK_LOGITS_DLOGITS] = {"dlogits", own.dlogits, "(N, V)", desc->dtype, true, false, no_logits, "logits"},
        [AK_LOGITS_DHIDDEN] = {"dhidden", own.dhidden, "(N, D)", desc->dtype, true, .refusal = no_hidden},
        [AK_LOGITS_DWEIGHT] = {"dweight", own.dweight, "(V, D)", desc->dtype, true, .refusal = no_hidden},
    }};
    /* clang-format on */
    const bool is_set = own.gradient_scale != 0 || (own.flags & AK_CROSS_ENTROPY_SCALE_SET);
    ak_logits_call call = {.gradient_scale = is_set ? own.gradient_scale : 1};
    return check_and_record(stream, plan, &given, &call);
}

ak_status ak_sample_run(ak_stream *stream, const ak_plan *plan, const ak_sample_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_SAMPLE));
    ak_sample_args own;
    AK_TRY(
        ak_struct_read("args", args, AK_SIZE_THROUGH(ak_sample_args, reserved), &own, sizeof own));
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
    given_tensors given = {
        own.logits,
        own.hidden,
        own.weight,
        own.workspace,
        own.workspace_offset_bytes,
        {[AK_LOGITS_TOKENS] = {"tokens", own.tokens, "(N)", AK_I32, true, .is_required = true}}};
    ak_logits_call call = {
        .temperature = own.temperature, .seed = own.seed, .row_offset = own.row_offset};
    return check_and_record(stream, plan, &given, &call);
}
