#include "suite/sharing.h"

#include <string.h>

static size_t count_faster_variants(const fleet *group, const target *where, ak_operation id)
{
    size_t count = 0;
    for (const target *other = group->targets; other < where; other++) {
        count += other->on == where->on && target_runs(other, id);
    }
    return count;
}

bool case_goes_elsewhere(const selected_case *which, const fleet *group, const target *where)
{
    if (!which->is_shared || (which->row->flags & CASE_UNSHARED) ||
        !device_is_software(&where->on->info)) {
        return false;
    }
    ak_operation id = which->row->builder->operation->id;
    size_t own_rank = count_faster_variants(group, where, id);
    const target *end = group->targets + group->target_count;
    for (const target *other = group->targets; other < end; other++) {
        if (device_is_software(&other->on->info) && target_runs(other, id) &&
            strcmp(other->variant, where->variant) == 0) {
            size_t rank = count_faster_variants(group, other, id);
            if (rank < own_rank || (rank == own_rank && other < where)) {
                return true;
            }
        }
    }
    return false;
}
