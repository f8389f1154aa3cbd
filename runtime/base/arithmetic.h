/* Integer helpers, and arithmetic that notices overflow. */
#ifndef AK_BASE_ARITHMETIC_H
#define AK_BASE_ARITHMETIC_H

#include <stdint.h>

#define AK_MIN(a, b) ((a) < (b) ? (a) : (b))
#define AK_MAX(a, b) ((a) > (b) ? (a) : (b))

/* These stop at UINT64_MAX, which no size reaches, so one comparison checks a whole expression. */
static inline uint64_t ak_saturating_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t ak_saturating_multiply(uint64_t a, uint64_t b)
{
    return b != 0 && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}

static inline uint64_t ak_divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t ak_round_up(uint64_t value, uint64_t multiple)
{
    return ak_saturating_multiply(ak_divide_up(value, multiple), multiple);
}

static inline uint32_t ak_next_power_of_two(uint32_t value)
{
    uint32_t power = 1;
    while (power < value && power < 1u << 31)
        power *= 2;
    return power;
}

/* For kernels/quotient.h: 2^31 times the next power of two, over the divisor, rounded up. */
static inline uint32_t ak_divisor_magic(uint32_t divisor)
{
    if (divisor <= 1)
        return divisor << 31;
    return (uint32_t)ak_divide_up((uint64_t)ak_next_power_of_two(divisor) << 31, divisor);
}

/* The largest power of two that is at most `value`; 0 for 0. */
static inline uint32_t ak_floor_power_of_two(uint32_t value)
{
    while (value & (value - 1))
        value &= value - 1;
    return value;
}

#endif
