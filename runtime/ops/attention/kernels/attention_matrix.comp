/* Attention on cooperative matrices. */
#include "shaders/matrix_layout.glsl"

#include "runtime/ops/attention/kernels/attention_matrix.h"

DEFINE_ENTRY(attend)
