#include "ops/logits/logits.h"

#include "support/failure.h"

#include <math.h>
#include <stdlib.h>

double product_rounding(ak_dtype dtype)
{
    return dtype == AK_F32 ? F32_ROUNDING : 2 * F32_ROUNDING;
}

score *logits_of_row(const problem *subject, int64_t row)
{
    logits_sizes sizes = logits_sizes_of(subject);
    const array *source = &subject->tensors[sizes.hidden_size ? LOGITS_HIDDEN : LOGITS_GIVEN];
    const array *weight = &subject->tensors[LOGITS_WEIGHT];
    score *logits = allocate((size_t)sizes.vocabulary_size, sizeof *logits);
    double *given = allocate((size_t)(array_width(source) + sizes.hidden_size), sizeof *given);
    double *weights = given + array_width(source);
    array_load(source, array_row_offset(source, row), array_width(source), given);
    for (int64_t token = 0; token < sizes.vocabulary_size; token++) {
        if (!sizes.hidden_size) {
            logits[token].value = given[token];
            continue;
        }
        array_load(weight, array_row_offset(weight, token), sizes.hidden_size, weights);
        double sum = 0;
        double rounded = 0; /* the magnitudes of every product and every partial sum */
        for (int64_t index = 0; index < sizes.hidden_size; index++) {
            double term = given[index] * weights[index];
            sum += term;
            rounded += fabs(term) + fabs(sum);
        }
        logits[token] = (score){sum, isfinite(sum) ? rounded * product_rounding(weight->dtype) : 0};
    }
    free(given);
    return logits;
}

void philox(uint64_t key, uint32_t counter[4])
{
    uint32_t low = (uint32_t)key;
    uint32_t high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++, low += 0x9E3779B9U, high += 0xBB67AE85U) {
        uint64_t first = UINT64_C(0xD2511F53) * counter[0];
        uint64_t second = UINT64_C(0xCD9E8D57) * counter[2];
        counter[0] = (uint32_t)(second >> 32) ^ counter[1] ^ low;
        counter[1] = (uint32_t)second;
        counter[2] = (uint32_t)(first >> 32) ^ counter[3] ^ high;
        counter[3] = (uint32_t)first;
    }
}
