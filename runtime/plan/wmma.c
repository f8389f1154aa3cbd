#include "plan/wmma.h"

#include "base/arithmetic.h"
#include "base/text.h"

ak_status ak_wmma_check_device(const ak_device_facts *facts)
{
    if (!ak_text_matches(facts->architecture, "gfx110?") &&
        !ak_text_matches(facts->architecture, "gfx115?"))
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "it needs an AMD RDNA3 GPU (gfx1100 to gfx1103, or gfx1150 to gfx1153)");
    if (!facts->amdgcn_builtins)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "it needs AMD's own OpenCL runtime (ROCm), and this is %s",
                       facts->driver_name);
    if (facts->subgroup_size != AK_WMMA_LANES)
        return ak_fail(
            AK_ERROR_UNSUPPORTED,
            "it needs waves of %d, and the runtime uses %u; unset GPU_ENABLE_WAVE32_MODE",
            AK_WMMA_LANES, facts->subgroup_size);
    return AK_OK;
}

uint32_t ak_wmma_find_dtypes(const ak_device_facts *facts)
{
    (void)facts;
    return 1u << AK_F16 | 1u << AK_BF16;
}

void ak_wmma_define(uint32_t dtype, bool is_emulated, ak_program_spec *spec)
{
    ak_spec_define(spec, "MATRIX_DTYPE", dtype);
    ak_spec_define(spec, "WMMA_EMULATED", is_emulated);
    spec->subgroup_size = is_emulated ? 0 : AK_WMMA_LANES;
}
