/* Writes new keys and values into a cache.
 *
 * One thread writes one unit, and neighbouring threads take a token's K units and then its V units.
 * Division and narrowing are done on integers, because drivers round them differently, and a cache
 * must have the bits that ggml would give it on any device. */
#include "runtime/kernels/faults.h"
#include "runtime/kernels/tensor_io.h"

#include "runtime/ops/attention/kernels/kv_append_args.h"

DECLARE_ARGS(kv_append_args);

/* The prelude declares both, and a struct may not be empty. */
STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    uint unused;
};

DECLARE_STATE();

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7F800000u
#define HIDDEN_BIT 0x800000u
#define NO_ROW 0xFFFFFFFFu

/* Rounds `bits` / 2^shift to the nearest integer, ties to even. */
FUNCTION uint shift_to_nearest(uint bits, uint shift)
{
    return (bits + (1u << (shift - 1u)) - 1u + ((bits >> shift) & 1u)) >> shift;
}

FUNCTION uint mantissa_of(uint bits)
{
    return (bits & (HIDDEN_BIT - 1u)) | HIDDEN_BIT;
}

FUNCTION uint narrow_to_f16(uint bits)
{
    uint magnitude = bits & ~SIGN_BIT;
    uint exponent = magnitude >> 23;
    uint narrowed = 0x7E00u;
    if (exponent < 113u) /* subnormal */
        narrowed = shift_to_nearest(mantissa_of(bits), smaller(126u - exponent, 26u));
    else if (magnitude <= INFINITY_BITS)
        narrowed = smaller(shift_to_nearest(magnitude - (112u << 23), 13u), 0x7C00u);
    return ((bits & SIGN_BIT) >> 16) | narrowed;
}

/* The correctly rounded quotient of two positive floats, as bits. All three must be normal. */
FUNCTION uint divide_exactly(uint dividend, uint divisor)
{
    uint rest = mantissa_of(dividend);
    uint below = mantissa_of(divisor);
    uint exponent = (dividend >> 23) + 126u - (divisor >> 23);
    if (rest < below) {
        rest *= 2u;
        exponent -= 1u;
    }
    uint quotient = 0u;
    KEPT_FOR (uint bit = 0u; bit < 25u; bit++) {
        bool fits = rest >= below;
        quotient = 2u * quotient + (fits ? 1u : 0u);
        rest = 2u * (fits ? rest - below : rest);
    }
    /* A quotient is never halfway between two floats, so one more bit decides. */
    return (exponent << 23) + ((quotient + 1u) >> 1);
}

/* The bits of the block's first element of the largest magnitude. NaN counts as the largest. */
FUNCTION uint find_extreme(uint64_t source, uint first_column)
{
    uint extreme = 0u;
    KEPT_FOR (uint i = 0u; i < BLOCK_ELEMENTS; i++) {
        uint bits = bits_of(load_element(source, first_column + i, SOURCE_DTYPE));
        extreme = (bits & ~SIGN_BIT) > (extreme & ~SIGN_BIT) ? bits : extreme;
    }
    return extreme;
}

/* The clamps also keep the product from being fused with the sum that follows it. */
FUNCTION uint quantise(uint64_t source, uint column, float inverse, uint dtype)
{
    float scaled = load_element(source, column, SOURCE_DTYPE) * inverse;
    if (dtype == DTYPE_Q4_0)
        return to_uint(fmax(fmin(scaled, 7.0f), -8.0f) + 8.5f) & 15u;
    float magnitude = fmin(fabs(scaled), 127.0f);
    uint level = (to_uint(2.0f * magnitude) + 1u) / 2u; /* ties go away from zero */
    return (scaled < 0.0f ? 0u - level : level) & 255u;
}

FUNCTION uint quantise_byte(uint64_t source, uint column, float inverse, uint dtype)
{
    uint low = quantise(source, column, inverse, dtype);
    return dtype == DTYPE_Q8_0 ? low : low | (quantise(source, column + 16u, inverse, dtype) << 4);
}

FUNCTION void write_block(uint64_t source, uint64_t target, uint first_column, uint dtype)
{
    uint extreme = find_extreme(source, first_column);
    uint magnitude = extreme & ~SIGN_BIT;
    /* q4_0 puts the extreme at level -8, whatever its sign. */
    uint sign_bit = dtype == DTYPE_Q4_0 ? ~extreme & SIGN_BIT : 0u;
    uint scale = magnitude >= INFINITY_BITS ? magnitude : 0u;
    float inverse = 0.0f;
    /* Below 2^-100 the stored scale is zero in any case. */
    if (magnitude >= (27u << 23) && magnitude < INFINITY_BITS) {
        scale = divide_exactly(magnitude, bits_of(dtype == DTYPE_Q8_0 ? 127.0f : 8.0f));
        inverse = float_of(divide_exactly(bits_of(1.0f), scale) | sign_bit);
    }
    uint64_t block = block_address(target, first_column, dtype);
    store_u16(block, narrow_to_f16(scale | sign_bit));
    KEPT_FOR (uint i = 0u; i < (dtype == DTYPE_Q8_0 ? 32u : 16u); i += 2u) {
        uint first = quantise_byte(source, first_column + i, inverse, dtype);
        uint second = quantise_byte(source, first_column + i + 1u, inverse, dtype);
        store_u16(block + (2u + i), first | (second << 8));
    }
}

FUNCTION void write_unit(uint64_t source, uint64_t target, uint unit, uint dtype)
{
    if (IS_QUANTISED(dtype))
        write_block(source, target, unit * BLOCK_ELEMENTS, dtype);
    else if (dtype != DTYPE_F16)
        store_element(target, unit, dtype, load_element(source, unit, SOURCE_DTYPE));
    else if (SOURCE_DTYPE == DTYPE_F16)
        store_u16(target + unit * 2u, load_u16(source + unit * 2u));
    else
        store_u16(target + unit * 2u,
                  narrow_to_f16(bits_of(load_element(source, unit, SOURCE_DTYPE))));
}

/* Where a token goes: the cache's outer index and its row, or NO_ROW. A negative position or page
 * marks an idle slot, and is no fault. */
FUNCTION uint2 find_place(CONTEXT, uint batch, uint token)
{
    int start = 0;
    if (args.has_positions != 0u)
        start = load_index(args.views[APPEND_POSITIONS].address, batch);
    /* The clamp keeps the sum from wrapping around into the cache. */
    uint position = to_uint(min(max(start, -(1 << 30)), 1 << 30) + args.position + to_int(token));
    if (position >= args.capacity) {
        if (to_int(position) >= 0)
            report_fault(APPEND_FAULTS, FAULT_POSITIONS);
        return make_uint2(0u, NO_ROW);
    }
    if (args.page_size == 0u)
        return make_uint2(batch, position);
    uint64_t pages = row_address(args.views[APPEND_PAGE_TABLE], batch, 0u, 0u);
    uint page = load_u32(pages + position / args.page_size * 4u);
    if (to_int(page) >= to_int(args.page_count))
        report_fault(APPEND_FAULTS, FAULT_PAGE_TABLE);
    return make_uint2(page, page < args.page_count ? position % args.page_size : NO_ROW);
}

FUNCTION void append_unit(CONTEXT, uint group)
{
    uint index = group * GROUP_THREADS + thread_index();
    if (index >= args.unit_count)
        return;
    uint unit = index % (args.k_units + args.v_units);
    uint row = index / (args.k_units + args.v_units);
    uint head = row % args.head_count;
    uint token = row / args.head_count % args.token_count;
    uint batch = row / args.head_count / args.token_count;
    uint2 place = find_place(PASS, batch, token);
    if (place.y == NO_ROW)
        return;
    if (unit < args.k_units)
        write_unit(row_address(args.views[APPEND_K], batch, head, token),
                   row_address(args.views[APPEND_K_CACHE], place.x, head, place.y), unit, K_DTYPE);
    else
        write_unit(row_address(args.views[APPEND_V], batch, head, token),
                   row_address(args.views[APPEND_V_CACHE], place.x, head, place.y),
                   unit - args.k_units, V_DTYPE);
}

DEFINE_ENTRY(append_unit)
