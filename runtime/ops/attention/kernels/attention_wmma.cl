/* Attention on RDNA3's WMMA instructions. */
#include "cl/wmma.cl"

#include "runtime/ops/attention/kernels/attention_matrix.h"

DEFINE_ENTRY(attend)
