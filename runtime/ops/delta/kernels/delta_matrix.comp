/* The delta rule's chunks on cooperative matrices. */
#include "shaders/matrix_layout.glsl"

#if PAIRS_ON_MATRICES
#include "runtime/ops/delta/kernels/delta_prepare.h"
#else
#include "runtime/ops/delta/kernels/delta_sweep.h"
#endif
