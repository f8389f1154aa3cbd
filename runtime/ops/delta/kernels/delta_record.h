/* A chunk's record: all that the sweep needs of CHUNK_TOKENS tokens of one head.
 *
 * With D[i][j] the decay from after token j to after token i, and S the state before the chunk,
 *
 *   L[i][j] = beta[i] k[i] . D[i][j] k[j]   for j < i        P[i][j] = q[i] . D[i][j] k[j], j <= i
 *   W = -(I + L)^-1 beta (D[i][-1] k[i])                     V' = (I + L)^-1 beta V
 *   Q' = D[i][-1] q[i]                                       K' = D[last][j] k[j]
 *
 * the chunk's updates are U = V' + W S, its output is Q' S + P U, and the state after it is
 * D[last][-1] S + K'^T U. Without beta there is no W.
 *
 * A record counts in cells of 16 bytes, in the type of the operands. Q' and W have a row for each
 * token. The others have a *run* of tokens in a cell, and all the cells of one run side by side. */
#ifndef AK_KERNELS_DELTA_RECORD_H
#define AK_KERNELS_DELTA_RECORD_H

#include "runtime/ops/delta/kernels/delta_piece.h"

#define RUN_TOKENS (CHUNK_TOKENS / RUNS) /* the elements in a cell */
#define ROW_CELLS (KEY_SPAN / RUN_TOKENS)
#define ROW_PITCH (ROW_CELLS | 1) /* in a pool */

#define RECORD_Q 0
#define RECORD_W (CHUNK_TOKENS * ROW_CELLS)
#define RECORD_K ((1 + HAS_BETA) * RECORD_W)
#define RECORD_P (RECORD_K + RUNS * KEY_SPAN)
#define RECORD_DECAYS (RECORD_P + RUNS * CHUNK_TOKENS) /* f32, one for each channel */
#define RECORD_V (RECORD_DECAYS + KEY_SPAN / 4)

/* In K' and V' the even columns come first, so that threads with pairs write whole lines. */
FUNCTION uint run_cell(uint span, uint run, uint column)
{
    return run * span + column % 2u * (span / 2u) + column / 2u;
}

/* Where a row goes in a pool when it will be a column of a product. */
#define placed_row(row) ((row) - (row) % BLOCK_COLUMNS + staged_column((row) % BLOCK_COLUMNS))

/* Packed sequence b has the records from b + its start / CHUNK_TOKENS on, counted in the window:
 * enough for its piece, without a prefix sum. */
FUNCTION uint first_record(CONTEXT, uint batch, uint start)
{
    return HAS(DELTA_PACKED)
               ? batch + (clamp(start, args.first, args.end) - args.first) / CHUNK_TOKENS
               : 0u;
}

#define RECORD_OF(own, record) \
    row_address(args.views[DELTA_RECORDS], (own).batch, (own).head, record)

#endif
