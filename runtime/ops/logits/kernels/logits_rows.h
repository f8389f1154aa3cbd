/* How the cross-entropy and sampling kernels begin: their state, and their walk over a segment. */
#ifndef AK_KERNELS_LOGITS_ROWS_H
#define AK_KERNELS_LOGITS_ROWS_H

#include "runtime/kernels/faults.h"
#include "runtime/kernels/form_io.h"

#include "runtime/ops/logits/kernels/logits_args.h"

DECLARE_ARGS(logits_args);

STRUCT(group_memory)
{
    uint4 threads[GROUP_THREADS];
};

STRUCT(thread_state)
{
    uint target; /* of cross-entropy's row */
};

DECLARE_STATE();

#define ROW_OF(view, row) row_address(args.views[view], 0u, 0u, row)
#define EACH_COLUMN(segment)                                                           \
    KEPT_FOR (uint column = (segment)*SEGMENT_COLUMNS + thread_index() * 4u;           \
              column < smaller(((segment) + 1u) * SEGMENT_COLUMNS, args.column_count); \
              column += GROUP_THREADS * 4u)
#define LOAD_LOGITS(row)                                                                   \
    load_four(ROW_OF(LOGITS_INPUT, row), column, args.column_count, form_dtype(args.form), \
              args.aligned != 0u)

#define INFINITY_BITS 0x7F800000u

#endif
