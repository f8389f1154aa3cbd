#include "cases/case.h"

#include "support/random.h"

#include <string.h>

bool case_define(const test_case *row, problem *subject)
{
    *subject = (problem){
        .operation = row->builder->operation, .options = row->options, .placement = row->placement};
    return row->builder->define(row, subject) && problem_complete(subject);
}

ak_dtype case_dtype(const test_case *row, ak_dtype chosen)
{
    ak_dtype main_dtype = row->dtype ? row->dtype : AK_F16;
    return chosen ? chosen : main_dtype;
}

bool case_define_heads(const test_case *row, ak_dtype chosen, const int64_t sizes[4], array *out)
{
    const int64_t tokens_first[] = {sizes[0], sizes[2], sizes[1], sizes[3]};
    ak_dtype dtype = case_dtype(row, chosen);
    if (row->options.layout == LAYOUT_BHSD) {
        return array_define(out, dtype, 4, sizes, row->row_gap);
    }
    if (row->options.layout == LAYOUT_THD) {
        return array_define(out, dtype, 3, tokens_first + 1, row->row_gap);
    }
    bool defined = array_define(out, dtype, 4, tokens_first, row->row_gap);
    array_swap_axes(out, 1, 2);
    return defined;
}

bool case_define_mask(const test_case *row, const case_shape *shape, array *mask)
{
    if (!row->mask_dtype) {
        return true;
    }
    const int64_t full[] = {shape->batch, shape->head_count, shape->q_len, shape->kv_len};
    const char *axes = row->mask_axes ? row->mask_axes : "qk";
    int rank = (int)strlen(axes);
    int64_t sizes[AK_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = axes[axis] <= '9' ? axes[axis] - '0' : full[AK_MAX_RANK - rank + axis];
    }
    return array_define(mask, row->mask_dtype, rank, sizes, row->row_gap);
}

bool case_knows(const test_case *row, int slot)
{
    const operation *kind = row->builder->operation;
    return slot >= 0 && slot < kind->slot_count && (kind->slots[slot].flags & SLOT_OUTPUT) &&
           row->values[slot].kind != PATTERN_UNSET;
}

bool case_fill(const test_case *row, uint64_t key, int slot, problem *subject)
{
    return !problem_has(subject, slot) ||
           pattern_fill(&row->values[slot], random_bits(key, (uint64_t)slot),
                        &subject->tensors[slot]);
}

bool case_fill_mask(const test_case *row, uint64_t key, int slot, problem *subject)
{
    array *mask = &subject->tensors[slot];
    pattern contents = row->values[slot];
    if (contents.kind == PATTERN_UNSET) {
        contents.kind = mask->dtype == AK_BOOL ? PATTERN_BOOLEAN_MASK : PATTERN_ADDITIVE_MASK;
    }
    return !mask->dtype || pattern_fill(&contents, random_bits(key, (uint64_t)slot), mask);
}
