/* Tile sizes for ops/attention/kernels/attention_matrix.h, on any matrix hardware. */
#ifndef AK_OPS_ATTENTION_MATRIX_H
#define AK_OPS_ATTENTION_MATRIX_H

#include "ops/attention/plan.h"

typedef struct ak_matrix_tiles {
    /* The hardware. */
    uint32_t lane_count, block_rows, block_columns, block_depth;
    uint32_t subgroup_bytes; /* of local memory that its side of the vocabulary takes */
    bool transposes_values;
    /* The wishes. `subgroups` is rounded up to whole sets of column parts. */
    uint32_t subgroups, row_blocks, keys, register_dims, value_dims;
    bool has_quick_steps;
    bool is_short; /* it has few steps, and no quick ones */
} ak_matrix_tiles;

/* The types in which matrix units take Q and K, and the weights and V. */
typedef struct ak_operand_dtypes {
    uint32_t of_keys, of_values;
} ak_operand_dtypes;

/* AK_ERROR_UNSUPPORTED when matrix units cannot take the problem's types. */
ak_status ak_attention_operand_dtypes(const ak_attention_desc *desc, ak_operand_dtypes *dtypes);

/* How many subgroups share a row. */
uint32_t ak_matrix_column_parts(const ak_attention_desc *desc, uint32_t value_dims);

/* The local memory of a group. */
uint32_t ak_matrix_tiles_bytes(const ak_attention_desc *desc, ak_attention_phase phase,
                               const ak_matrix_tiles *tiles);

/* The rest of an ak_attention_kernel's `shape`, but for `groups_per_unit` and MATRIX_DTYPE. */
ak_status ak_matrix_tiles_define(const ak_attention_design *design, ak_attention_phase phase,
                                 const ak_matrix_tiles *tiles, ak_attention_tiling *tiling,
                                 ak_program_spec *spec);

#endif
