#include "bench/workload.h"

uint64_t workload_bytes(const problem *subject)
{
    uint64_t total = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        total += subject->tensors[slot].size_bytes;
    }
    return total;
}

uint64_t workload_traffic_bytes(const case_builder *builder, const problem *subject)
{
    return workload_bytes(subject) -
           (builder->count_unseen_bytes ? builder->count_unseen_bytes(subject) : 0);
}

uint64_t workload_essential_bytes(const problem *subject)
{
    uint64_t total = 0;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        const slot_spec *spec = &subject->operation->slots[slot];
        bool is_extra =
            (spec->flags & SLOT_OUTPUT) && ((spec->flags & SLOT_LSE) || subject->options.in_place);
        total += is_extra ? 0 : subject->tensors[slot].size_bytes;
    }
    return total;
}

bool case_can_be_timed(const test_case *row)
{
    return !case_breaks_a_rule(row) && !row->placement.row_stride &&
           !(row->flags & (CASE_GROWING | CASE_DECIMAL_COMMA | CASE_TRAINING));
}
