/* The variants that a listed device has. */
#include <inttypes.h>

#include "base/fields.h"
#include "device/context.h"

/* Gives the variants' indices in the table, fastest first. */
static ak_status list_variants(ak_context *context, uint32_t device_index, ak_operation operation,
                               uint32_t indices[AK_MAX_VARIANTS], uint32_t *count)
{
    AK_TRY(ak_context_check_index(context, device_index));
    if (!ak_operation_name(operation))
        return ak_fail(AK_ERROR_INVALID, "operation is %d, which is no ak_operation",
                       (int)operation);
    const ak_api api = context->candidates.at[device_index].target.facts.api;
    *count = 0;
    for (uint32_t index = 0; index < ak_variant_count(); index++) {
        const ak_variant *variant = ak_variant_at(index);
        if (variant->operation == operation && (!variant->api || variant->api == api))
            indices[(*count)++] = index;
    }
    return AK_OK;
}

ak_status ak_context_count_variants(ak_context *context, uint32_t device_index,
                                    ak_operation operation, uint32_t *count)
{
    AK_REQUIRE(count);
    uint32_t indices[AK_MAX_VARIANTS];
    return list_variants(context, device_index, operation, indices, count);
}

ak_status ak_context_get_variant_info(ak_context *context, uint32_t device_index,
                                      ak_operation operation, uint32_t variant_index,
                                      ak_variant_info *info)
{
    uint32_t indices[AK_MAX_VARIANTS], count;
    AK_TRY(list_variants(context, device_index, operation, indices, &count));
    if (variant_index >= count)
        return ak_fail(AK_ERROR_INVALID,
                       "variant_index is %" PRIu32 ", but %s has %" PRIu32 " variants there",
                       variant_index, ak_operation_name(operation), count);
    const uint32_t index = indices[variant_index];
    const ak_variant *variant = ak_variant_at(index);
    const ak_device_facts *facts = &context->candidates.at[device_index].target.facts;
    ak_variant_info own = {
        .flags = variant->manual ? AK_VARIANT_MANUAL : 0,
        .name = variant->name,
        .unavailable_reason = context->listings[device_index].unavailable_reasons[index],
    };
    if (!own.unavailable_reason)
        own.dtypes = variant->find_dtypes ? variant->find_dtypes(facts) : AK_FLOAT_DTYPES;
    return AK_STRUCT_WRITE("info", info, &own, unavailable_reason);
}
