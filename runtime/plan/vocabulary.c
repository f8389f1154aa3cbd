#include "plan/vocabulary.h"

#include "base/status.h"
#include "plan/matrix_choice.h"
#include "plan/wmma.h"

ak_status ak_vocabulary_choose(ak_design *design, uint32_t dtype, ak_vocabulary *words)
{
    if (dtype == AK_F32)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it takes f16 and bf16, and the inputs are f32");
    *words = (ak_vocabulary){.dtype = dtype};
    if (design->variant->api == AK_API_OPENCL) {
        words->lanes = AK_WMMA_LANES;
        words->rows = words->columns = words->depth = AK_WMMA_SIDE;
        words->needs_the_group = design->variant->manual;
        words->subgroup_bytes = design->variant->manual ? AK_WMMA_EMULATED_BYTES : 0;
        return AK_OK;
    }
    const ak_matrix_use *use = &words->use;
    AK_TRY(ak_matrix_choose(design, dtype, &words->use));
    words->lanes = use->lane_count;
    words->rows = use->block_rows;
    words->columns = use->block_columns;
    words->depth = use->block_depth;
    words->needs_the_group = use->elements == AK_ELEMENTS_SHARED;
    words->subgroup_bytes = ak_matrix_pool_bytes(use, 1, 0, 0);
    return AK_OK;
}

void ak_vocabulary_define(const ak_design *design, const ak_vocabulary *words,
                          ak_program_spec *spec)
{
    if (design->variant->api == AK_API_OPENCL)
        ak_wmma_define(words->dtype, design->variant->manual, spec);
    else
        ak_matrix_use_define(&words->use, spec);
}
