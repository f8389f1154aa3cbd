/* Matrix products as a host operation. */
#ifndef HOST_OPS_MATMUL_MATMUL_H
#define HOST_OPS_MATMUL_MATMUL_H

#include "operation/problem.h"

/* Each has four axes. The output comes defined, since nothing else gives its type. */
enum matmul_slot {
    MATMUL_SLOT_A,
    MATMUL_SLOT_B,
    MATMUL_SLOT_OUT,
    MATMUL_SLOT_COUNT
};

extern const operation matmul_operation;

#endif
