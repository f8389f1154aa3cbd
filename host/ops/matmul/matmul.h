/* Matrix products as a host operation. */
#ifndef HOST_OPS_MATMUL_MATMUL_H
#define HOST_OPS_MATMUL_MATMUL_H

#include "reference/reference.h"

/* Each has four axes. The output comes defined, since nothing else gives its type. */
enum matmul_slot {
    MATMUL_SLOT_A,
    MATMUL_SLOT_B,
    MATMUL_SLOT_OUT,
    MATMUL_SLOT_COUNT
};

enum matmul_option {
    MATMUL_A_TRANSPOSED,
    MATMUL_B_TRANSPOSED
};

extern const operation matmul_operation;

reference_function reference_matmul;

#endif
