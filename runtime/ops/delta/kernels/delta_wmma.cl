/* The delta rule's chunks on RDNA3's WMMA instructions. */
#include "cl/wmma.cl"

#if PAIRS_ON_MATRICES
#include "runtime/ops/delta/kernels/delta_prepare.h"
#else
#include "runtime/ops/delta/kernels/delta_sweep.h"
#endif
