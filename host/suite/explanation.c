#include "suite/explanation.h"

#include <inttypes.h>

void outcome_take_verdict(outcome *result, const submission *given, const verdict *found)
{
    int64_t wrong_count = 0;
    int64_t compared_count = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const result_verdict *one = &found->results[slot];
        const array *tensor = &given->subject.tensors[slot];
        if (one->compared_count == 0) {
            continue;
        }
        if (compared_count == 0) {
            result->checked_rows = one->compared_count / array_width(tensor);
            result->total_rows = array_row_count(tensor);
            result->max_difference = one->max_difference;
        }
        if (compared_count == 0 || one->worst_fraction > result->worst_fraction) {
            result->worst_fraction = one->worst_fraction;
            (void)snprintf(result->worst, sizeof result->worst,
                           "%s%s is %.9g, expected %.9g +/- %.2g",
                           given->subject.operation->slots[slot].name,
                           format_tuple(tensor->rank, one->indices).string, one->actual,
                           one->expected, one->limit);
        }
        wrong_count += one->wrong_count;
        compared_count += one->compared_count;
    }
    if (wrong_count > 0) {
        failure_set("%s (%.3g of the limit; %" PRId64 " of %" PRId64 " elements are wrong)",
                    result->worst, result->worst_fraction, wrong_count, compared_count);
        outcome_end(result, STATUS_FAIL);
    }
}

void explanation_take_diagnosis(explanation *out, const diagnosis *causes)
{
    text words = {0};
    for (const finding *one = causes->findings; one < causes->findings + causes->count; one++) {
        text_add(&words, "%s%s", words.length ? "; and " : "", text_string(&one->description));
    }
    if (causes->count > 0) {
        (void)snprintf(out->kind, sizeof out->kind, "%s", causes->findings[0].ids[0]);
        (void)snprintf(out->cause, sizeof out->cause, "%s", text_string(&words));
        out->is_reproduced = causes->findings[0].reproduced;
    }
    text_free(&words);
}
