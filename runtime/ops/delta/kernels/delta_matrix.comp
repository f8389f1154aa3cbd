/* The delta rule's sweep on cooperative matrices. */
#include "shaders/matrix_layout.glsl"

#include "runtime/ops/delta/kernels/delta_sweep.h"
