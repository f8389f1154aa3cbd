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

/* For loops over arrays that must live in registers. UNROLL does nothing on a CPU. */
#define IN_REGISTERS _Pragma("unroll")

#define CACHE_LINE_BYTES 64u

/* 2 to a power of at most 0, as good as f32's rounding allows. It is exactly 1 at 0, and 0 from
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
    return series * JOIN(as_, floats)(JOIN(as_, uints)(rounded) << 23);
}

/* Asks for a row to be brought into the cache. PoCL ignores OpenCL's own prefetch(). */
FUNCTION void prefetch_row(uint64_t row, uint size, uint dtype)
{
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
    uint bytes = IS_QUANTISED(dtype) ? to_uint(block_address(0u, size, dtype))
                                     : size * (dtype == DTYPE_F32 ? 4u : 2u);
    for (uint offset = 0u; offset < bytes; offset += CACHE_LINE_BYTES)
        __builtin_prefetch((const void *)(uintptr_t)(row + offset));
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
