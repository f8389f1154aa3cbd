/* The argument block of the kernels that reach a device's limits. */
#ifndef AK_KERNELS_CEILING_ARGS_H
#define AK_KERNELS_CEILING_ARGS_H

#define CEILING_RESULT 0
#define CEILING_SOURCE 1
#define CEILING_VIEW_COUNT 2

#define COPY_CHUNKS 4u /* of 16 bytes, for each thread */
#define COPY_HASH 0x9E3779B1u

/* An arithmetic kernel keeps this many independent sums, which start at 0, 1, 2 and so on. Each
 * thread stores the total of one element of each. */
#define CEILING_CHAINS 8u
#define CPU_CHAINS \
    12u               /* two multipliers that take five cycles need ten, and AVX has 16 registers */
#define F32_ROUNDS 8u /* multiply-adds on each vector in one iteration */

STRUCT(ceiling_args)
{
    tensor_view views[CEILING_VIEW_COUNT];
    uint32_t iteration_count;
    uint32_t fills_source; /* the copy writes its source instead */
    float one;             /* which no compiler can know */
    float also_one;
};

#endif
