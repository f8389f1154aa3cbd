#include "support/random.h"

#include <math.h>

uint64_t random_bits(uint64_t key, uint64_t counter)
{
    uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

double random_uniform(uint64_t key, uint64_t counter)
{
    return (double)(random_bits(key, counter) >> 11) * 0x1p-53;
}

void random_normals(uint64_t key, int64_t count, double *values)
{
    /* Box and Muller's method, in single precision because inputs are no wider. */
    for (int64_t index = 0; index < count; index += 2) {
        uint64_t bits = random_bits(key, (uint64_t)index);
        float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
        float angle = (float)(bits & 0xffffffU) * (6.2831853F * 0x1p-24F);
        values[index] = radius * cosf(angle);
        if (index + 1 < count) {
            values[index + 1] = radius * sinf(angle);
        }
    }
}

uint64_t random_key_of_name(uint64_t seed, const char *name)
{
    uint64_t key = seed;
    for (; *name; name++) {
        key = random_bits(key, (unsigned char)*name);
    }
    return key;
}
