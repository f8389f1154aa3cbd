/* A matrix product on cooperative matrices. It uses no element, so it needs no measured layout. */
#define TRANSPOSED 0
#include "shaders/matrix_blocks.glsl"

#include "runtime/ops/matmul/kernels/matmul_matrix.h"

DEFINE_ENTRY(run_group)
