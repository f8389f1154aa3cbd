/* A chunk's record: what the sweep needs of CHUNK_TOKENS tokens of one head, beside q, k and v.
 *
 * With D[i][j] the decay from after token j to after token i, and S the state before the chunk,
 *
 *   L[i][j] = beta[i] k[i] . D[i][j] k[j]   for j < i        P[i][j] = q[i] . D[i][j] k[j], j <= i
 *   R[i] = beta[i] (v[i] - D[i][-1] k[i] S)                  K'[j] = D[last][j] k[j]
 *
 * the chunk's updates are U = (I + L)^-1 R, its outputs are D[i][-1] q[i] S + P U, and the state
 * after it is D[last][-1] S + K'^T U. Without beta, U is V.
 *
 * A record counts in cells of 16 bytes, in the type of the operands. It has:
 * - *Turned* rows, which run along the tokens: those of K'^T, of P and of the inverse. In 16 bits
 *   the inverse is the sum of two parts. Rounded once, it could make a repeated key's state grow.
 * - In f32, each token's weights of q S, k S and v, and the chunk's decay.
 * - With a gate for each channel, the chunk's decays in f32, and q and k decayed from its start. */
#ifndef AK_KERNELS_DELTA_RECORD_H
#define AK_KERNELS_DELTA_RECORD_H

#include "runtime/ops/delta/kernels/delta_piece.h"

#define RUN_TOKENS (CHUNK_TOKENS / RUNS) /* the elements in a cell */
#define ROW_CELLS (KEY_SPAN / RUN_TOKENS)
#define ROW_PITCH (ROW_CELLS | 1)    /* in a pool */
#define READING_SIDES (1 + HAS_BETA) /* q, and k if it reads the state too */

#define TURNED_P KEY_SPAN
#define TURNED_INVERSE (TURNED_P + CHUNK_TOKENS)
#define TURNED_ROWS (TURNED_INVERSE + INVERSE_PARTS * CHUNK_TOKENS)

#define RECORD_WEIGHTS (TURNED_ROWS * RUNS)
#define RECORD_DECAYS (RECORD_WEIGHTS + CHUNK_TOKENS)
#define RECORD_ROWS (RECORD_DECAYS + CHANNEL_GATES * KEY_SPAN / 4)

/* Eight rows lie side by side, so that neither a record nor a pool is written in scraps. */
FUNCTION uint turned_cell(uint row, uint run)
{
    return (row / 8u * RUNS + run) * 8u + row % 8u;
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
