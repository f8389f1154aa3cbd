/* Which lane holds which element of a cooperative matrix, and how a kernel should use that.
 * shaders/matrix_layout.glsl is the other half. */
#ifndef AK_PLAN_MATRIX_LAYOUT_H
#define AK_PLAN_MATRIX_LAYOUT_H

#include "backend/facts.h"
#include "plan/spec.h"

/* Hex digit b of a code is 1 + the bit of the row or column that bit b of the lane or element index
 * supplies, or 0 when it supplies none. */
typedef struct ak_element_map {
    uint32_t element_count; /* in one lane; 0 when the layout fits no such pattern */
    uint32_t row_of_lane, row_of_element;
    uint32_t column_of_lane, column_of_element;
} ak_element_map;

typedef struct ak_matrix_layout {
    ak_element_map accumulator, a, b;
} ak_matrix_layout;

/* Where the planner gets a layout: from the device, or from a record. */
typedef struct ak_layout_source {
    ak_status (*measure)(void *user, const ak_matrix_shape *shape, ak_matrix_layout *layout);
    void *user;
} ak_layout_source;

/* Adds what shaders/matrix_types.glsl needs. */
void ak_matrix_shape_define(const ak_matrix_shape *shape, ak_program_spec *spec);

/* The program that measures a shape, and the layout in its result (kernels/matrix_probe_args.h). */
void ak_matrix_probe_spec(const ak_matrix_shape *shape, uint32_t lane_count, ak_program_spec *spec);
void ak_matrix_layout_fit(const ak_matrix_shape *shape, uint32_t lane_count, const uint32_t *probed,
                          ak_matrix_layout *layout);

enum {
    AK_ORIENTATION_PLAIN = 1,      /* Q K^T */
    AK_ORIENTATION_TRANSPOSED = 2, /* K Q^T */
    AK_ELEMENTS_IN_PLACE = 1,      /* by the measured layout */
    AK_ELEMENTS_SHARED = 2         /* through shared memory */
};

/* A shape in one orientation. Its rows are the ones that a subgroup owns. */
typedef struct ak_matrix_use {
    ak_matrix_shape shape;
    uint32_t orientation;
    uint32_t elements;
    uint32_t lane_count;
    uint32_t block_rows, block_columns, block_depth;
    ak_element_map sum, operand;
    bool direct_handover;    /* accumulators become operands without leaving their lanes */
    uint32_t candidate_bits; /* the bits of a source element's index that depend on the lane */
} ak_matrix_use;

/* Chooses the cheapest use. `orientation` and `elements` force a choice unless they are 0. */
ak_status ak_matrix_choose_use(const ak_matrix_shape *shape, uint32_t lane_count,
                               const ak_matrix_layout *layout, uint32_t orientation,
                               uint32_t elements, ak_matrix_use *use);

/* A kernel's shared memory, when it stages `chunk_count` chunks of 16 bytes in its pool. */
uint32_t ak_matrix_pool_bytes(const ak_matrix_use *use, uint32_t subgroup_count, uint32_t tile_rows,
                              uint32_t chunk_count);

/* A code that reorders the columns of a handed-over operand, so that a lane's lie side by side. */
uint32_t ak_matrix_run_order(const ak_matrix_use *use);

void ak_matrix_use_define(const ak_matrix_use *use, ak_program_spec *spec);

#endif
