/* Puts to the test a profile's preference for an API that is only worth having for one variant. */
#include "device/context.h"

/* Planning builds the variant and runs its self-test, or finds both verdicts in the cache. */
static ak_status try_variant(ak_context *context, const ak_candidate *candidate)
{
    const ak_attention_desc desc = {.struct_size = sizeof desc,
                                    .dtype = AK_F16,
                                    .head_count = 1,
                                    .head_size = 64,
                                    .min_q_len = 128,
                                    .max_q_len = 128,
                                    .max_kv_len = 128};
    const ak_plan_options options = {.struct_size = sizeof options,
                                     .variant = candidate->preference.needed_variant->name};
    ak_device *device = NULL;
    ak_plan *plan = NULL;
    ak_log(&context->logger, AK_LOG_INFO, "trying %s on %s", options.variant, candidate->id);
    AK_TRY(ak_device_open(context, candidate->id, &device));
    ak_status status = ak_attention_plan(device, &desc, &options, &plan);
    if (status == AK_OK)
        status = ak_plan_check_spills(plan);
    ak_plan_destroy(plan);
    ak_device_close(device);
    return status;
}

void ak_context_prove_preferences(ak_context *context, const ak_ranking *ranking)
{
    for (uint32_t place = 0; place < ranking->count; place++) {
        ak_candidate *candidate = &context->candidates.at[ranking->indices[place]];
        const bool is_first_try = !candidate->lapse[0];
        if (!candidate->preference.needed_variant || candidate->is_proven ||
            !(is_first_try || candidate->may_be_proven_later))
            continue;
        ak_mutex_unlock(&context->lock);
        const ak_status status = try_variant(context, candidate);
        if (status != AK_OK)
            ak_log(&context->logger, is_first_try ? AK_LOG_WARNING : AK_LOG_INFO,
                   "%s is not preferred: %s", candidate->id, ak_last_error());
        ak_mutex_lock(&context->lock);
        candidate->is_proven = status == AK_OK;
        candidate->may_be_proven_later = status != AK_ERROR_UNSUPPORTED;
        if (status == AK_OK)
            candidate->lapse[0] = '\0';
        else
            ak_choice_drop_preference(candidate, ak_last_error());
    }
}
