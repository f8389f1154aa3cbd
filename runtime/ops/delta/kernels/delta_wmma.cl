/* The delta rule's sweep on RDNA3's WMMA instructions. */
#include "cl/wmma.cl"

#include "runtime/ops/delta/kernels/delta_sweep.h"
