#include "plan/design.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "kernels/common.h"

_Static_assert(sizeof(tensor_view) == AK_VIEW_BYTES, "backends step through views by this size");
_Static_assert(DTYPE_F32 == AK_F32 && DTYPE_F16 == AK_F16 && DTYPE_BF16 == AK_BF16 &&
                   DTYPE_BOOL == AK_BOOL,
               "kernels take ak_dtype values as they are");

ak_status ak_design_complete(ak_design *design, ak_status (*complete)(ak_design *design))
{
    AK_TRY(complete(design));
    for (uint32_t i = 0; i < design->program_count; i++)
        AK_TRY(ak_target_check_group(design->target, design->programs[i].group_threads, 0));
    const uint64_t most_bytes = design->target->facts.max_allocation_bytes;
    if (design->workspace_bytes > most_bytes)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "its workspace needs %" PRIu64 " bytes and the device's largest allocation "
                       "is %" PRIu64 "; plan for smaller maximum lengths or batches",
                       design->workspace_bytes, most_bytes);
    return AK_OK;
}

ak_program_spec *ak_design_add_program(ak_design *design, const char *name, const char *file,
                                       uint32_t view_count, uint32_t args_bytes, uint32_t *index)
{
    *index = design->program_count++;
    ak_program_spec *spec = &design->programs[*index];
    *spec = (ak_program_spec){
        .name = name, .file = file, .view_count = view_count, .args_bytes = args_bytes};
    return spec;
}

uint32_t ak_design_value(ak_design *design, uint32_t tunable, uint32_t fallback)
{
    if (!design->values.at[tunable])
        design->values.at[tunable] = fallback;
    return design->values.at[tunable];
}

uint32_t ak_design_threads(const ak_design *design, uint32_t wanted, uint32_t unit)
{
    return AK_MAX(AK_MIN(wanted, design->target->facts.max_group_threads) / unit, 1) * unit;
}

bool ak_operand_is_aligned(const ak_operand *operand, uint64_t bytes)
{
    const uint64_t *strides = operand->stride_bytes;
    return (operand->offset_bytes | strides[0] | strides[1] | strides[2]) % bytes == 0;
}

void ak_launch_set_args(ak_launch *launch, const void *args, size_t args_bytes,
                        const ak_operand *operands, uint32_t operand_count)
{
    memcpy(launch->args, args, args_bytes);
    for (size_t i = 0; i < operand_count; i++) {
        const ak_operand *operand = &operands[i];
        const tensor_view view = {operand->offset_bytes, operand->stride_bytes[0],
                                  operand->stride_bytes[1], operand->stride_bytes[2]};
        memcpy((char *)launch->args + i * sizeof view, &view, sizeof view);
        launch->buffers[i] = operand->buffer;
    }
}

/* OpenCL has shuffles only on AMD's runtime, among 32 lanes whatever the wave's size. */
uint32_t ak_shuffled_lanes(const ak_device_facts *facts)
{
    if (facts->api == AK_API_VULKAN)
        return facts->subgroup_size;
    return facts->amdgcn_builtins && facts->subgroup_size >= 32 ? 32 : 0;
}

ak_status ak_check_shuffles(const ak_device_facts *facts)
{
    if (ak_shuffled_lanes(facts) == 0)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "the device cannot promise full subgroups with shuffles");
    return AK_OK;
}
