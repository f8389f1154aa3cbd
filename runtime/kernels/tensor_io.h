/* Loads and stores of each storage type. `dtype` is always a constant, so one branch remains. */
#ifndef AK_KERNELS_TENSOR_IO_H
#define AK_KERNELS_TENSOR_IO_H

#include "runtime/kernels/common.h"

#define DIVIDE_UP(a, b) (((a) + (b)-1) / (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define IS_QUANTISED(dtype) ((dtype) > DTYPE_BOOL) /* one of formats/ */

FUNCTION uint smaller(uint a, uint b)
{
    return min(a, b);
}

FUNCTION uint64_t row_address(tensor_view view, uint batch, uint head, uint row)
{
    return view.address + to_u64(batch) * view.batch_stride + to_u64(head) * view.head_stride +
           to_u64(row) * view.row_stride;
}

/* Element `index` of a contiguous i32 vector. */
FUNCTION int load_index(uint64_t address, uint index)
{
    return to_int(load_u32(address + to_u64(index) * 4u));
}

FUNCTION uint round_to_bf16(float value)
{
    uint bits = bits_of(value);
    bool is_nan = (bits & 0x7FFFFFFFu) > 0x7F800000u;
    return is_nan ? 0x7FC0u : (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;
}

/* Two 16-bit floats in a word. */
FUNCTION float2 unpack_pair(uint bits, uint dtype)
{
    if (dtype == DTYPE_F16)
        return unpack_f16x2(bits);
    return make_float2(float_of(bits << 16), float_of(bits & 0xFFFF0000u));
}

FUNCTION uint pack_pair(float first, float second, uint dtype)
{
    if (dtype == DTYPE_F16)
        return pack_f16x2(make_float2(first, second));
    return round_to_bf16(first) | (round_to_bf16(second) << 16);
}

FUNCTION float load_element(uint64_t row, uint column, uint dtype)
{
    if (dtype == DTYPE_F32)
        return float_of(load_u32(row + column * 4u));
    return unpack_pair(load_u16(row + column * 2u), dtype).x;
}

FUNCTION void store_element(uint64_t row, uint column, uint dtype, float value)
{
    if (dtype == DTYPE_F32)
        store_u32(row + column * 4u, bits_of(value));
    else
        store_u16(row + column * 2u, pack_pair(value, 0.0f, dtype) & 0xFFFFu);
}

#include "runtime/kernels/formats/table.h"

FUNCTION uint64_t block_address(uint64_t row, uint column, uint dtype)
{
    return row + column / BLOCK_ELEMENTS(dtype) * BLOCK_BYTES(dtype);
}

/* Four elements with one access. They must be aligned to their joint size, unless quantised. */
FUNCTION float4 load_vector(uint64_t row, uint column, uint dtype)
{
    if (dtype == DTYPE_F32) {
        uint4 words = load_u32x4(row + column * 4u);
        return make_float4(float_of(words.x), float_of(words.y), float_of(words.z),
                           float_of(words.w));
    }
    if (IS_QUANTISED(dtype))
        return FORMAT_CALL(dtype, load_four,
                           (block_address(row, column, dtype), column % BLOCK_ELEMENTS(dtype)));
    uint2 pairs = load_u32x2(row + column * 2u);
    float2 low = unpack_pair(pairs.x, dtype);
    float2 high = unpack_pair(pairs.y, dtype);
    return make_float4(low.x, low.y, high.x, high.y);
}

FUNCTION void store_vector(uint64_t row, uint column, uint dtype, float4 value)
{
    if (dtype == DTYPE_F32)
        store_u32x4(row + column * 4u, make_uint4(bits_of(value.x), bits_of(value.y),
                                                  bits_of(value.z), bits_of(value.w)));
    else
        store_u32x2(row + column * 2u, make_uint2(pack_pair(value.x, value.y, dtype),
                                                  pack_pair(value.z, value.w, dtype)));
}

/* Loads do not branch on the bounds: they clamp the index, so that many can be in flight. */
FUNCTION float load_or_zero(uint64_t row, uint column, uint size, uint dtype)
{
    float value = load_element(row, smaller(column, size - 1u), dtype);
    return column < size ? value : 0.0f;
}

/* Four elements of a row of `size`, with zeros past its end. `aligned` promises that the row is
 * made of whole, aligned vectors. */
FUNCTION float4 load_four(uint64_t row, uint column, uint size, uint dtype, bool aligned)
{
    if (aligned || IS_QUANTISED(dtype)) {
        float4 value = load_vector(row, smaller(column, size - 4u), dtype);
        return column < size ? value : splat4(0.0f);
    }
    return make_float4(
        load_or_zero(row, column, size, dtype), load_or_zero(row, column + 1u, size, dtype),
        load_or_zero(row, column + 2u, size, dtype), load_or_zero(row, column + 3u, size, dtype));
}

FUNCTION float component(float4 value, uint index)
{
    return index < 2u ? (index == 0u ? value.x : value.y) : (index == 2u ? value.z : value.w);
}

FUNCTION float add_dot(float sum, float4 a, float4 b)
{
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

FUNCTION void store_if_inside(uint64_t row, uint column, uint size, uint dtype, float value)
{
    if (column < size)
        store_element(row, column, dtype, value);
}

FUNCTION void store_four(uint64_t row, uint column, uint size, uint dtype, bool aligned,
                         float4 value)
{
    if (aligned) {
        if (column < size)
            store_vector(row, column, dtype, value);
    } else {
        store_if_inside(row, column, size, dtype, value.x);
        store_if_inside(row, column + 1u, size, dtype, value.y);
        store_if_inside(row, column + 2u, size, dtype, value.z);
        store_if_inside(row, column + 3u, size, dtype, value.w);
    }
}

#endif
