/* The products on cooperative matrices. They use no element, so they need no measured layout. */
#define TRANSPOSED 0
#include "shaders/matrix_blocks.glsl"

#include "runtime/ops/logits/kernels/projection_matrix.h"
