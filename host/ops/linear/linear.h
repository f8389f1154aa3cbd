/* Causal linear attention as a host operation. */
#ifndef HOST_OPS_LINEAR_LINEAR_H
#define HOST_OPS_LINEAR_LINEAR_H

#include <attnkit/linear_attention.h>

#include "reference/reference.h"

/* A file has one name for a state that goes in and the one that comes out, and likewise for their
 * gradients. Each state is followed by its norm. */
enum linear_slot {
    LINEAR_Q,
    LINEAR_K,
    LINEAR_V,
    LINEAR_DOUT,
    LINEAR_STATE,
    LINEAR_NORM,
    LINEAR_DFINAL_STATE,
    LINEAR_DFINAL_NORM,
    LINEAR_OUT,
    LINEAR_DQ,
    LINEAR_DK,
    LINEAR_DV,
    LINEAR_FINAL_STATE,
    LINEAR_FINAL_NORM,
    LINEAR_DSTATE,
    LINEAR_DNORM,
    LINEAR_SLOT_COUNT
};

enum linear_option {
    LINEAR_SHIFT
};

extern const operation linear_attention_operation;

reference_function reference_linear_attention;

#endif
