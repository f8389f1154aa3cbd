#include "ops/attention/entry.h"

#include <math.h>

#include "base/arithmetic.h"

enum {
    MAX_HEADS = 65536,
    MAX_SHORT_KEYS = 1024,
    KNOWN_FLAGS = AK_ATTENTION_CAUSAL | AK_ATTENTION_ALIBI | AK_ATTENTION_PACKED |
                  AK_ATTENTION_SCALE_SET | AK_ATTENTION_WINDOW_LEFT_SET |
                  AK_ATTENTION_WINDOW_RIGHT_SET | AK_ATTENTION_ROUND_Q | AK_ATTENTION_MASK_FACTORS |
                  AK_ATTENTION_TILED_MASK | AK_ATTENTION_MASK_GRADIENT
};

static ak_status settle_heads(ak_attention_desc *desc)
{
    desc->k_dtype = desc->k_dtype ? desc->k_dtype : desc->dtype;
    desc->v_dtype = desc->v_dtype ? desc->v_dtype : desc->dtype;
    desc->kv_head_count = desc->kv_head_count ? desc->kv_head_count : desc->head_count;
    desc->value_head_size = desc->value_head_size ? desc->value_head_size : desc->head_size;
    AK_TRY(ak_field_check_dtype("dtype", desc->dtype, AK_FLOAT_DTYPES));
    AK_TRY(ak_field_check_dtype("k_dtype", desc->k_dtype, AK_CACHE_DTYPES));
    AK_TRY(ak_field_check_dtype("v_dtype", desc->v_dtype, AK_CACHE_DTYPES));
    AK_TRY(ak_field_check_range("head_count", desc->head_count, 1, MAX_HEADS));
    if (desc->head_count % desc->kv_head_count)
        return ak_fail(AK_ERROR_INVALID,
                       "head_count is %u; it must be a multiple of kv_head_count, which is %u",
                       desc->head_count, desc->kv_head_count);
    AK_TRY(ak_field_check_range("head_size", desc->head_size, 1, AK_MAX_HEAD_SIZE));
    AK_TRY(ak_field_check_range("value_head_size", desc->value_head_size, 1, AK_MAX_HEAD_SIZE));
    AK_TRY(ak_field_check_blocks("head_size", desc->head_size, desc->k_dtype));
    return ak_field_check_blocks("value_head_size", desc->value_head_size, desc->v_dtype);
}

static ak_status settle_side(const char *name, uint32_t flag, uint32_t *flags, int32_t *side)
{
    AK_TRY(ak_field_check_range(name, *side, -1, INT32_MAX));
    *flags |= *side != 0 ? flag : 0;
    if (*side == -1 || !(*flags & flag) || *side > UNBOUNDED_WINDOW)
        *side = UNBOUNDED_WINDOW;
    return AK_OK;
}

/* Beside a side that is set, a 0 without its flag may as well mean no keys as all of them. */
static ak_status refuse_half_window(const char *side, const char *flag)
{
    return ak_fail(AK_ERROR_INVALID,
                   "%s is 0 without %s, while the window's other side is set; add the flag to see "
                   "no keys on that side, or give -1 to see them all",
                   side, flag);
}

ak_status ak_attention_check_right_side(const ak_attention_desc *desc)
{
    const bool is_settled = desc->flags & (AK_ATTENTION_WINDOW_RIGHT_SET | AK_ATTENTION_CAUSAL);
    if (desc->flags & AK_ATTENTION_WINDOW_LEFT_SET && !is_settled)
        return refuse_half_window("window_right", "AK_ATTENTION_WINDOW_RIGHT_SET");
    return AK_OK;
}

static ak_status settle_window(ak_attention_desc *desc)
{
    uint32_t *flags = &desc->flags;
    AK_TRY(settle_side("window_left", AK_ATTENTION_WINDOW_LEFT_SET, flags, &desc->window_left));
    AK_TRY(settle_side("window_right", AK_ATTENTION_WINDOW_RIGHT_SET, flags, &desc->window_right));
    if (*flags & AK_ATTENTION_WINDOW_RIGHT_SET && !(*flags & AK_ATTENTION_WINDOW_LEFT_SET))
        return refuse_half_window("window_left", "AK_ATTENTION_WINDOW_LEFT_SET");
    if (*flags & AK_ATTENTION_CAUSAL)
        desc->window_right = 0;
    /* A lone query has no keys to its right, until a call gives it an offset. */
    return desc->max_q_len > 1 ? ak_attention_check_right_side(desc) : AK_OK;
}

static ak_status settle_mask(ak_attention_desc *desc)
{
    if (desc->mask_dtype)
        AK_TRY(ak_field_check_dtype("mask_dtype", desc->mask_dtype, AK_MASK_DTYPES));
    else
        desc->flags &= ~(uint32_t)AK_ATTENTION_TILED_MASK;
    if (!(desc->flags & AK_ATTENTION_MASK_FACTORS))
        return AK_OK;
    if (!desc->mask_dtype || desc->mask_dtype == AK_BOOL)
        return ak_fail(AK_ERROR_INVALID, "mask_factors need a mask of floats, but %s",
                       desc->mask_dtype ? "it is boolean" : "there is none");
    if (desc->flags & AK_ATTENTION_ALIBI)
        return ak_fail(AK_ERROR_UNSUPPORTED, "mask_factors cannot go with alibi_slopes");
    return AK_OK;
}

static ak_status settle_scores(ak_attention_desc *desc)
{
    AK_TRY(settle_mask(desc));
    AK_TRY(settle_window(desc));
    if (desc->scale == 0 && !(desc->flags & AK_ATTENTION_SCALE_SET))
        desc->scale = (float)(1 / sqrt(desc->head_size));
    AK_TRY(ak_field_check_finite("scale", desc->scale));
    AK_TRY(ak_field_check_finite("softcap", desc->softcap));
    if (desc->softcap < 0)
        return ak_fail(AK_ERROR_INVALID, "softcap is %g; it must be positive, or 0 for none",
                       desc->softcap);
    return desc->softcap > 0 ? ak_field_check_finite("scale / softcap", desc->scale / desc->softcap)
                             : AK_OK;
}

ak_status ak_attention_read_desc(const ak_attention_desc *given, ak_attention_desc *desc)
{
    AK_TRY(AK_STRUCT_READ("desc", given, desc, max_query_count));
    AK_TRY(ak_field_check_flags("desc.flags", desc->flags, KNOWN_FLAGS));
    AK_TRY(settle_heads(desc));
    AK_TRY(settle_scores(desc));
    if (!(desc->dropout >= 0 && desc->dropout <= 1))
        return ak_fail(AK_ERROR_INVALID, "dropout is %g; it must be from 0 to 1", desc->dropout);
    AK_TRY(ak_field_check_range("max_q_len", desc->max_q_len, 1, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("max_kv_len", desc->max_kv_len, 1, AK_MAX_LENGTH));
    AK_TRY(ak_field_check_range("min_q_len", desc->min_q_len, 0, desc->max_q_len));
    AK_TRY(ak_field_check_range("page_size", desc->page_size, 0, AK_MAX_LENGTH));
    if (desc->flags & AK_ATTENTION_PACKED && (desc->mask_dtype || desc->page_size))
        return ak_fail(AK_ERROR_UNSUPPORTED, "packed sequences cannot have %s",
                       desc->mask_dtype ? "a mask" : "a paged cache");
    return AK_OK;
}

static ak_tuning_phase tuning_phase(const ak_attention_desc *desc)
{
    if (ak_attention_only_decodes(desc))
        return AK_TUNING_DECODE;
    return desc->max_kv_len <= MAX_SHORT_KEYS ? AK_TUNING_SHORT : AK_TUNING_PREFILL;
}

static ak_status complete(ak_design *design)
{
    return ak_attention_design_complete((ak_attention_design *)design);
}

ak_status ak_attention_plan(ak_device *device, const ak_attention_desc *desc,
                            const ak_plan_options *options, ak_plan **plan)
{
    AK_REQUIRE(plan);
    *plan = NULL;
    AK_REQUIRE(device);
    ak_attention_design blank = {0};
    AK_TRY(ak_attention_read_desc(desc, &blank.desc));
    const ak_plan_request request = {
        .operation = AK_OP_ATTENTION,
        .blank = &blank.base,
        .design_bytes = sizeof blank,
        .dtype = blank.desc.dtype,
        .size = AK_MAX(blank.desc.head_size, blank.desc.value_head_size),
        .phase = tuning_phase(&blank.desc),
        .max_splits = AK_MAX_SPLITS,
        .complete = complete,
        .self_test = ak_attention_self_test,
    };
    return ak_plan_create(device, &request, options, plan);
}

ak_status ak_attention_run(ak_stream *stream, const ak_plan *plan, const ak_attention_args *args)
{
    AK_TRY(ak_plan_check_call(stream, plan, AK_OP_ATTENTION));
    const ak_attention_design *design = (const ak_attention_design *)plan->design;
    ak_attention_call call;
    AK_TRY(ak_attention_read_args(plan, &design->desc, args, NULL, &call));
    return ak_attention_schedule(design, &call, AK_RECORDER(stream, plan->programs));
}
