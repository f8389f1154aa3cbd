/* Attention's gradients on cooperative matrices. */
#define NARROW_KEEPS_NAN
#include "shaders/matrix_layout.glsl"

#include "runtime/ops/attention/kernels/backward_matrix.h"

DEFINE_ENTRY(differentiate)
