/* The tunables that every cooperative-matrix variant starts with, and the choice they steer. */
#ifndef AK_PLAN_MATRIX_CHOICE_H
#define AK_PLAN_MATRIX_CHOICE_H

#include "plan/design.h"

enum {
    AK_MATRIX_M,
    AK_MATRIX_N,
    AK_MATRIX_K,
    AK_MATRIX_ORIENTATION,
    AK_MATRIX_ELEMENTS,
    AK_MATRIX_TUNABLE_COUNT
};

/* The choices of `value_order`: how rows that are a product's depth lie in shared memory. */
enum {
    AK_VALUES_AS_STORED = 1,
    AK_VALUES_TRANSPOSED = 2 /* for hardware that cannot transpose as it loads a matrix */
};

#define AK_MATRIX_TUNABLES                                                           \
    {"matrix_m", 8, 32, true}, {"matrix_n", 8, 32, true}, {"matrix_k", 8, 32, true}, \
        {"orientation", AK_ORIENTATION_PLAIN, AK_ORIENTATION_TRANSPOSED, false},     \
    {                                                                                \
        "elements", AK_ELEMENTS_IN_PLACE, AK_ELEMENTS_SHARED, false                  \
    }

uint32_t ak_matrix_default_subgroups(const ak_device_facts *facts);

/* A variant's check_device. */
ak_status ak_matrix_check_device(const ak_device_facts *facts);

/* A variant's find_dtypes. */
uint32_t ak_matrix_find_dtypes(const ak_device_facts *facts);

/* The best of the device's shapes for operands of `dtype`, among those with the sides that are not
 * 0 in `fixed`. */
ak_status ak_matrix_find_shape(const ak_device_facts *facts, uint32_t dtype,
                               const ak_matrix_shape *fixed, const ak_matrix_shape **found);

/* Picks a shape for operands of `dtype`, has its layout measured, and settles the tunables above.
 */
ak_status ak_matrix_choose(ak_design *design, uint32_t dtype, ak_matrix_use *use);

/* How a group's threads share the loads of a block; see kernels/matrix_chunks.h. */
typedef struct ak_chunk_loads {
    uint32_t across, passes, loads;
} ak_chunk_loads;

ak_chunk_loads ak_matrix_share_chunks(uint32_t threads, uint32_t row_runs, uint32_t chunks);

/* The chunks of the pool that such a block takes when it is turned. */
uint32_t ak_matrix_turned_chunks(uint32_t rows, uint32_t chunks, uint32_t block_columns);

#endif
