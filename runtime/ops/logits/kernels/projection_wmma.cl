/* The products on RDNA3's WMMA instructions. */
#include "cl/wmma.cl"

#include "runtime/ops/logits/kernels/projection_matrix.h"
