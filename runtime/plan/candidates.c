#include "plan/candidates.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"

bool ak_candidate_row_applies(const ak_candidate_row *row, const ak_device_facts *facts,
                              const ak_tuning *problem_class)
{
    const ak_variant *variant = problem_class->variant;
    return (!row->variant || strcmp(row->variant, variant->name) == 0) &&
           row->phase == (problem_class->phase == AK_TUNING_SHORT ? AK_TUNING_PREFILL
                                                                  : problem_class->phase) &&
           row->for_software == (facts->kind == AK_DEVICE_SOFTWARE) &&
           (!row->max_size || problem_class->max_size <= row->max_size);
}

ak_tuning ak_tuning_for_class(const ak_design *design, uint32_t dtype, uint32_t size,
                              ak_tuning_phase phase)
{
    const ak_variant *variant = design->variant;
    const uint32_t most = ak_next_power_of_two(size);
    ak_tuning tuning = {.variant = variant,
                        .dtype = dtype,
                        .min_size = most / 2 + 1,
                        .max_size = most,
                        .preferred = true,
                        .phase = phase};
    for (uint32_t i = 0; i < variant->tunable_count; i++)
        if (ak_text_starts_with(variant->tunables[i].name, "decode_") ==
            (phase == AK_TUNING_DECODE))
            tuning.values.at[i] = design->values.at[i];
    return tuning;
}
