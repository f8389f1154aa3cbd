/* The delta rule's sweep without matrix units. */
#include "runtime/kernels/matrix_portable.h"

#include "runtime/ops/delta/kernels/delta_sweep.h"
