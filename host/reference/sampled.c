#include "reference/sampled.h"

#include "support/random.h"

#include <math.h>

int64_t sampled_count(const reference_params *params, double part_work, int64_t total)
{
    if (params->work_budget == 0 || part_work == 0) {
        return total;
    }
    return (int64_t)fmin(fmax(params->work_budget / part_work, 2), (double)total);
}

int64_t sampled_index(uint64_t seed, int64_t place, int64_t count, int64_t total)
{
    if (place == 0 || place == count - 1) {
        return place ? total - 1 : 0;
    }
    int64_t first = place * total / count;
    int64_t end = (place + 1) * total / count;
    return first + (int64_t)(random_bits(seed, (uint64_t)place) % (uint64_t)(end - first));
}
