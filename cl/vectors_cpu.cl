/* Vectors of LANES floats, and the conversions that a CPU does several elements at a time.
 *
 * The hot paths use operators alone. A driver's built-in functions may be calls, and fma() is
 * emulated where the processor has none, while a * b + c is fused wherever it can be. */
#include "runtime/kernels/tensor_io.h"

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define floats JOIN(float, LANES)
#define ints JOIN(int, LANES)
#define uints JOIN(uint, LANES)
#define as_floats JOIN(as_, floats)
#define as_ints JOIN(as_, ints)
#define as_uints JOIN(as_, uints)

/* For loops over arrays that must live in registers. UNROLL does nothing on a CPU. */
#define IN_REGISTERS _Pragma("unroll")

#define CACHE_LINE_BYTES 64u

FUNCTION ints lane_numbers(void)
{
    const int numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return JOIN(vload, LANES)(0, numbers);
}

FUNCTION floats vector_abs(floats x)
{
    return as_floats(as_ints(x) & INT_MAX);
}

/* Their sum, or else the greatest. */
FUNCTION float fold_lanes(floats x, bool adds)
{
    float lanes[LANES];
    JOIN(vstore, LANES)(x, 0, lanes);
    IN_REGISTERS for (uint i = LANES - 1u; i > 0u; i--)
    {
        float *to = &lanes[(i - 1u) / 2u];
        *to = adds ? *to + lanes[i] : LARGER(*to, lanes[i]);
    }
    return lanes[0];
}

FUNCTION float8 add_neighbours(float8 a, float8 b)
{
    return (float8)(a.s02, b.s02, a.s46, b.s46) + (float8)(a.s13, b.s13, a.s57, b.s57);
}

/* Lane i of the result is the sum of the lanes of `eights[i]`. */
FUNCTION float8 add_up_each(const float8 *eights)
{
    float8 first =
        add_neighbours(add_neighbours(eights[0], eights[1]), add_neighbours(eights[2], eights[3]));
    float8 last =
        add_neighbours(add_neighbours(eights[4], eights[5]), add_neighbours(eights[6], eights[7]));
    return (float8)(first.lo, last.lo) + (float8)(first.hi, last.hi);
}

/* 2 to a power under 128, as good as f32's rounding allows. It is exactly 1 at 0, and 0 from
 * -127 down. NaN stays NaN. */
FUNCTION floats vector_exp2(floats power)
{
    /* Adding this leaves the nearest whole number, with the exponent's bias, in the low bits. */
    const float rounder = 0x1.8p23f + 127.0f;
    power = power < -127.0f ? (floats)(-127.0f) : power;
    floats rounded = power + rounder;
    floats fraction = power - (rounded - rounder);
    /* The least relative error from -0.5 to 0.5, which is 2e-9. */
    floats series = fraction * 0.000153533605f + 0.0013398875f;
    series = series * fraction + 0.00961843692f;
    series = series * fraction + 0.0555033237f;
    series = series * fraction + 0.240226477f;
    series = series * fraction + 0.693147182f;
    series = series * fraction + 1.0f;
    return series * as_floats(as_uints(rounded) << 23);
}

/* Asks for one of `part_count` parts of a row to be brought into the cache. PoCL ignores OpenCL's
 * own prefetch(). */
FUNCTION void prefetch_part(uint64_t row, uint size, uint dtype, uint part, uint part_count)
{
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
    uint bytes = IS_QUANTISED(dtype) ? to_uint(block_address(0u, size, dtype))
                                     : size * (dtype == DTYPE_F32 ? 4u : 2u);
    uint lines = DIVIDE_UP(bytes, part_count * CACHE_LINE_BYTES);
    for (uint i = 0u; i < lines; i++)
        __builtin_prefetch((const void *)(uintptr_t)(row + (part * lines + i) * CACHE_LINE_BYTES));
#endif
}

/* Eight elements from a multiple of 8, with zeros past the row's end. The row need not be aligned.
 */
FUNCTION float8 load_eight(uint64_t row, uint column, uint size, uint dtype)
{
    if (IS_QUANTISED(dtype))
        return FORMAT_CALL(dtype, load_eight,
                           (block_address(row, column, dtype), column % BLOCK_ELEMENTS(dtype)));
    if (size % 8u != 0u && column + 8u > size)
        return (float8)(load_four(row, column, size, dtype, false),
                        load_four(row, column + 4u, size, dtype, false));
    if (dtype == DTYPE_F32)
        return vload8(0, POINTER(const float, row) + column);
    if (dtype == DTYPE_F16)
        return vload_half8(0, POINTER(const half, row) + column);
    return as_float8(convert_uint8(vload8(0, POINTER(const ushort, row) + column)) << 16);
}

/* Likewise, of a floating type. Nothing is stored past the row's end. */
FUNCTION void store_eight(uint64_t row, uint column, uint size, uint dtype, float8 values)
{
    if (size % 8u != 0u && column + 8u > size) {
        store_four(row, column, size, dtype, false, values.lo);
        store_four(row, column + 4u, size, dtype, false, values.hi);
    } else if (dtype == DTYPE_F32) {
        vstore8(values, 0, POINTER(float, row) + column);
    } else if (dtype == DTYPE_F16) {
        vstore_half8_rte(values, 0, POINTER(half, row) + column);
    } else { /* as round_to_bf16 */
        uint8 bits = as_uint8(values);
        bits = values != values ? (uint8)(0x7FC00000u) : bits + 0x7FFFu + (bits >> 16 & 1u);
        vstore8(convert_ushort8(bits >> 16), 0, POINTER(ushort, row) + column);
    }
}

FUNCTION void transpose_four(float4 *rows)
{
    float4 low01 = (float4)(rows[0].x, rows[1].x, rows[0].y, rows[1].y);
    float4 low23 = (float4)(rows[2].x, rows[3].x, rows[2].y, rows[3].y);
    float4 high01 = (float4)(rows[0].z, rows[1].z, rows[0].w, rows[1].w);
    float4 high23 = (float4)(rows[2].z, rows[3].z, rows[2].w, rows[3].w);
    rows[0] = (float4)(low01.lo, low23.lo);
    rows[1] = (float4)(low01.hi, low23.hi);
    rows[2] = (float4)(high01.lo, high23.lo);
    rows[3] = (float4)(high01.hi, high23.hi);
}
