/* How a group brings a block of 16-bit rows into its pool. It follows a matrix vocabulary and the
 * kernel's DECLARE_STATE. */
#ifndef AK_KERNELS_MATRIX_CHUNKS_H
#define AK_KERNELS_MATRIX_CHUNKS_H

#include "runtime/kernels/operand_chunks.h"

/* Always constants. `across` threads share a row, so that a thread's loads along it differ only by
 * constants. A thread takes the same chunks of `run` adjacent rows. */
STRUCT(block_shape)
{
    uint rows, chunks;
    uint across, run;
};

/* One that does not exist is still inside the block. */
STRUCT(chunk_place)
{
    bool exists;
    uint row; /* the first of the run */
    uint chunk;
};

/* Threads with runs go down the rows first, so that their turned stores do not conflict. */
FUNCTION chunk_place place_chunk(block_shape shape, uint thread, uint pass, uint load)
{
    uint pass_rows = GROUP_THREADS / shape.across * shape.run;
    uint down = shape.run == 2u && pass_rows % 16u == 0u ? 8u : 1u;
    uint row =
        (thread / (down * shape.across) * down + thread % down) * shape.run + pass * pass_rows;
    uint chunk = thread / down % shape.across + load * shape.across;
    bool has_row = (pass + 1u) * pass_rows <= shape.rows || row < shape.rows;
    bool has_chunk = (load + 1u) * shape.across <= shape.chunks || chunk < shape.chunks;
    chunk_place place = {has_row && has_chunk, has_row ? row : 0u, has_chunk ? chunk : 0u};
    return place;
}

/* Where a row goes that will be a column of a product. */
FUNCTION uint staged_row(uint row)
{
    return row - row % BLOCK_COLUMNS + staged_column(row % BLOCK_COLUMNS);
}

/* The same chunk of `row` and of the next. A turned word is one column of both. */
FUNCTION void store_turned(CONTEXT, uint start, uint rows, uint row, uint chunk, uint4 first,
                           uint4 second, bool makes_columns)
{
    uint4 even = (first & 0xFFFFu) | (second << 16);
    uint4 odd = (first >> 16) | (second & 0xFFFF0000u);
    uint words[CHUNK_ELEMENTS] = {even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w};
    uint column = chunk * CHUNK_ELEMENTS % BLOCK_COLUMNS;
    start += chunk * CHUNK_ELEMENTS / BLOCK_COLUMNS * TURNED_BLOCK_CHUNKS(rows) + row / 8u +
             (makes_columns ? staged_column(column) : column) * TURNED_PITCH(rows);
    REPEAT(
        8, i,
        WORD_OF(scratch.pool[start + (makes_columns ? staged_column(i) : i) * TURNED_PITCH(rows)],
                row / 2u % 4u) = words[i]);
}

#endif
