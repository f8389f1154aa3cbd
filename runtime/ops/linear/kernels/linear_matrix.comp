/* Linear attention on cooperative matrices. */
#include "shaders/matrix_layout.glsl"

#include "runtime/ops/linear/kernels/linear_matrix.h"
