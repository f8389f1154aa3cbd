/* Softmax and log-softmax as host operations. */
#ifndef HOST_OPS_SOFTMAX_SOFTMAX_H
#define HOST_OPS_SOFTMAX_SOFTMAX_H

#include "reference/reference.h"

enum softmax_slot {
    SOFTMAX_X,
    SOFTMAX_MASK,
    SOFTMAX_OUT,
    SOFTMAX_SLOT_COUNT,
    SOFTMAX_DOUT = SOFTMAX_SLOT_COUNT,
    SOFTMAX_DX,
    SOFTMAX_BACKWARD_SLOT_COUNT
};

extern const operation softmax_operation, softmax_backward_operation;
extern const operation log_softmax_operation, log_softmax_backward_operation;

bool softmax_is_logarithmic(const problem *subject);

reference_function reference_softmax, reference_softmax_backward;

#endif
