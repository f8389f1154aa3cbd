/* Linear attention on RDNA3's WMMA instructions. */
#include "cl/wmma.cl"

#include "runtime/ops/linear/kernels/linear_matrix.h"
