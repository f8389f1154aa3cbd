/* A counter-based generator (SplitMix64), so that any thread can produce any part of an input. */
#ifndef HOST_SUPPORT_RANDOM_H
#define HOST_SUPPORT_RANDOM_H

#include <stdint.h>

/* The `counter`th value of the stream `key`, itself fit to be a key. */
uint64_t random_bits(uint64_t key, uint64_t counter);

/* In [0, 1). */
double random_uniform(uint64_t key, uint64_t counter);

/* The first `count` standard normal values of the stream. */
void random_normals(uint64_t key, int64_t count, double *values);

uint64_t random_key_of_name(uint64_t seed, const char *name);

#endif
