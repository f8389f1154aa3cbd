/* Plans the programs that are built on kernels/matrix_product.h. */
#ifndef AK_PLAN_MATRIX_PRODUCT_H
#define AK_PLAN_MATRIX_PRODUCT_H

#include "plan/design.h"

enum {
    AK_PRODUCT_WMMA_TUNABLE_COUNT = 3,
    AK_PRODUCT_TUNABLE_COUNT = 5,
    AK_PRODUCT_STEP_ITERATIONS = 2 /* of one thread's loops, for each step */
};

extern const ak_tunable ak_product_tunables[AK_PRODUCT_TUNABLE_COUNT];
extern const ak_candidate_row ak_product_candidates[];

typedef struct ak_product_tiles {
    uint32_t dtype;
    ak_matrix_shape shape;
    uint32_t lane_count, subgroup_count;
    uint32_t part_side; /* of a subgroup's square */
    uint32_t rows, columns, step_depth;
    bool turns_rows, holds_operands;
} ak_product_tiles;

/* Local memory that a kernel adds for each row of its tile. */
typedef struct ak_product_extras {
    uint32_t spare_bytes; /* in the pool, after the results */
    uint32_t own_bytes;
} ak_product_extras;

/* Settles the tunables of a variant that has those above. It is on cooperative matrices under
 * Vulkan, and on cl/wmma.cl under OpenCL, emulated if the variant is manual. */
ak_status ak_product_choose(ak_design *design, uint32_t dtype, ak_product_extras extras,
                            ak_product_tiles *tiles);

void ak_product_define(const ak_design *design, const ak_product_tiles *tiles,
                       ak_program_spec *spec);

/* Whether the operand's rows start as the kernel's IS_ALIGNED promises. */
bool ak_product_is_aligned(const ak_operand *operand);

/* Whether the driver lets a product's loop over the depth take this many iterations. */
bool ak_product_fits_loops(const ak_target *target, uint64_t iterations);

#endif
