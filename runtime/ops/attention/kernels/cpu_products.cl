/* The two products of a CPU's tile, forward and backward. A group is one work-item.
 *
 * Each row of the tile is a lane of a vector, so what it owns is held transposed, a line for each
 * column. Both products then multiply lines by single elements of the streamed rows, which are read
 * in the order in which they are stored, and nothing crosses lanes. A product keeps BLOCK lines in
 * registers. Rows of f32 are read in place. Others are converted first, a small piece at a time. */
#define LINE_VECTORS ROW_VECTORS
#define LINE_COUNT STEP_KEYS
#define TILE_ROWS LINE_LANES
#define STRIP_COLUMNS 32u

#include "runtime/ops/attention/kernels/cpu_scores.cl"

/* A step's rows of one tensor. Addresses past `count`, to a whole block, must be safe to read. */
STRUCT(streamed_rows)
{
    const uint64_t *addresses;
    uint count;
    uint size;
    uint dtype;
};

typedef union {
    float8 alignment;
    float block[BLOCK][PADDED(LARGER(HEAD_SIZE, VALUE_SIZE))];
    float strip[STEP_KEYS][STRIP_COLUMNS];
} converted_rows;

STRUCT(register_block)
{
    floats at[BLOCK][ROW_VECTORS];
};

FUNCTION void clear_lines(line *lines, uint count)
{
    KEPT_FOR (uint index = 0u; index < count; index++)
        EACH_VECTOR (v)
            lines[index].vectors[v] = (floats)(0.0f);
}

FUNCTION void clear_block(register_block *sums)
{
    EACH_UP_TO (BLOCK, b)
        EACH_VECTOR (v)
            sums->at[b][v] = (floats)(0.0f);
}

FUNCTION void add_product(floats *sums, const line *factors, float element)
{
    EACH_VECTOR (v)
        sums[v] += factors->vectors[v] * element;
}

/* Brings in the tile's rows of a tensor of Q's type. */
FUNCTION void load_columns(line *columns, const uint64_t *addresses, uint size)
{
    KEPT_FOR (uint four = 0u; four < TILE_ROWS / 4u; four++) {
        KEPT_FOR (uint column = 0u; column < size; column += 8u) {
            float8 eights[4];
            EACH_UP_TO (4u, i)
                eights[i] = load_eight(addresses[4u * four + i], column, size, Q_DTYPE);
            transpose_into(&columns[column], four, eights);
        }
    }
}

FUNCTION void store_lane(CONTEXT, row_output target, const line *columns, uint lane, uint size,
                         uint dtype)
{
    KEPT_FOR (uint column = 0u; column < size; column += 8u) {
        float values[8];
        EACH_UP_TO (8u, i)
            values[i] = columns[column + i].lanes[lane];
        store_eight(target.address, column, size, dtype, vload8(0, values) * target.factor);
    }
}

/* Stores one row of the tile: in f32 if it is a split's, and otherwise in Q's type. */
FUNCTION void store_row(CONTEXT, row_output target, const line *columns, uint lane, uint size,
                        work_share share)
{
    if (Q_DTYPE == DTYPE_F32 || share.split_count > 1u)
        store_lane(PASS, target, columns, lane, size, DTYPE_F32);
    else
        store_lane(PASS, target, columns, lane, size, Q_DTYPE);
}

/* Gives each streamed row a line of its dot products with the tile's rows. */
FUNCTION void multiply_rows(line *products, const line *columns, streamed_rows rows,
                            converted_rows *converted)
{
    KEPT_FOR (size_t index = 0u; index < rows.count; index += BLOCK) {
        const uint64_t *addresses = &rows.addresses[index];
        KEPT_FOR (uint b = 0u; rows.dtype != DTYPE_F32 && b < BLOCK; b++) {
            for (uint column = 0u; column < rows.size; column += 8u)
                vstore8(load_eight(addresses[b], column, rows.size, rows.dtype), 0,
                        &converted->block[b][column]);
        }
        register_block sums;
        clear_block(&sums);
        KEPT_FOR (size_t column = 0u; column < rows.size; column++) {
            EACH_UP_TO (BLOCK, b)
                add_product(sums.at[b], &columns[column],
                            rows.dtype == DTYPE_F32 ? POINTER(const float, addresses[b])[column]
                                                    : converted->block[b][column]);
        }
        EACH_UP_TO (BLOCK, b)
            EACH_VECTOR (v)
                products[index + b].vectors[v] = sums.at[b][v];
    }
}

FUNCTION void convert_strip(streamed_rows rows, converted_rows *converted, uint first_column)
{
    KEPT_FOR (uint index = 0u; index < rows.count; index++) {
        for (uint place = 0u; place < STRIP_COLUMNS; place += 8u) {
            uint column = first_column + place;
            if (rows.size % STRIP_COLUMNS == 0u || column < rows.size)
                vstore8(load_eight(rows.addresses[index], column, rows.size, rows.dtype), 0,
                        &converted->strip[index][place]);
        }
    }
}

/* Column `first + b` of a streamed row. */
FUNCTION float element_at(streamed_rows rows, const converted_rows *converted, size_t index,
                          size_t first, size_t b)
{
    if (rows.dtype != DTYPE_F32)
        return converted->strip[index][first % STRIP_COLUMNS + b];
    bool is_inside = rows.size % BLOCK == 0u || first + b < rows.size;
    return POINTER(const float, rows.addresses[index])[is_inside ? first + b : first];
}

/* An element that is not finite spoils every lane of its column, so one lane tells. */
FUNCTION bool block_is_finite(const register_block *sums)
{
    floats all = sums->at[0][0];
    EACH_UP_TO (BLOCK - 1u, b)
        all += sums->at[b + 1u][0];
    return is_finite(all.x);
}

FUNCTION void add_to_total(floats *total, const line *shrink, size_t v, floats sum)
{
    *total = shrink ? *total * shrink->vectors[v] + sum : *total + sum;
}

FUNCTION floats weigh_visible(const line *weights, streamed_rows rows,
                              const converted_rows *converted, uint column, uint b, uint v)
{
    floats sum = (floats)(0.0f);
    KEPT_FOR (uint index = 0u; index < rows.count; index++) {
        floats weight = weights[index].vectors[v];
        floats element = (floats)(element_at(rows, converted, index, column, b));
        sum += weight * (IS_MARKED(as_ints(weight)) ? 0.0f : element);
    }
    return sum;
}

/* Adds the weighted rows to `totals`, which are first multiplied by `shrink` unless that is null.
 * Hidden pairs are left out only when it matters. */
FUNCTION void accumulate_rows(line *totals, const line *shrink, const line *weights,
                              streamed_rows rows, converted_rows *converted, score_step step)
{
    KEPT_FOR (size_t column = 0u; column < rows.size; column += BLOCK, totals += BLOCK) {
        if (rows.dtype != DTYPE_F32 && column % STRIP_COLUMNS == 0u)
            convert_strip(rows, converted, column);
        register_block sums;
        clear_block(&sums);
        KEPT_FOR (size_t index = 0u; index < rows.count; index++) {
            EACH_UP_TO (BLOCK, b)
                add_product(sums.at[b], &weights[index],
                            element_at(rows, converted, index, column, b));
        }
        if ((step.is_plain && !step.is_masked) || block_is_finite(&sums)) {
            EACH_UP_TO (BLOCK, b)
                EACH_VECTOR (v)
                    add_to_total(&totals[b].vectors[v], shrink, v, sums.at[b][v]);
            continue;
        }
        KEPT_FOR (uint item = 0u; item < BLOCK * ROW_VECTORS; item++) {
            uint b = item / ROW_VECTORS, v = item % ROW_VECTORS;
            add_to_total(&totals[b].vectors[v], shrink, v,
                         weigh_visible(weights, rows, converted, column, b, v));
        }
    }
}
