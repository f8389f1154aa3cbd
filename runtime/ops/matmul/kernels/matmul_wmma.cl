/* A matrix product on RDNA3's WMMA instructions. */
#include "cl/wmma.cl"

#include "runtime/ops/matmul/kernels/matmul_matrix.h"

DEFINE_ENTRY(run_group)
