/* Attention's gradients on RDNA3's WMMA instructions. */
#define NARROW_KEEPS_NAN
#include "cl/wmma.cl"

#include "runtime/ops/attention/kernels/backward_matrix.h"

DEFINE_ENTRY(differentiate)
