/* Softmax and log-softmax as host operations. */
#ifndef HOST_OPERATION_SOFTMAX_H
#define HOST_OPERATION_SOFTMAX_H

#include "operation/problem.h"

enum softmax_slot {
    SOFTMAX_X,
    SOFTMAX_MASK,
    SOFTMAX_OUT,
    SOFTMAX_SLOT_COUNT
};

extern const operation softmax_operation;
extern const operation log_softmax_operation;

#endif
