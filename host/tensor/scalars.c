/* The types whose elements stand alone. */
#include "tensor/codecs.h"

#include <math.h>
#include <string.h>

static float float_of_bits(uint32_t bits)
{
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t bits_of_float(float value)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint32_t load_16(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

static void store_16(uint8_t *bytes, uint32_t bits)
{
    bytes[0] = (uint8_t)bits;
    bytes[1] = (uint8_t)(bits >> 8);
}

/* Narrows with rounding to odd, after which rounding to 16 bits is as if done in one step. */
static uint32_t narrow_to_odd(double value)
{
    float nearest = (float)value;
    uint32_t bits = bits_of_float(nearest);
    if (nearest == value || isnan(value)) {
        return bits;
    }
    return (bits - (fabsf(nearest) > fabs(value))) | 1U;
}

static uint32_t shift_to_nearest_even(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1U)) >> shift;
}

static float load_f16(const uint8_t *bytes)
{
    uint32_t bits = load_16(bytes);
    uint32_t magnitude = (bits & 0x7fffU) << 13;
    uint32_t scaled = bits_of_float(float_of_bits(magnitude) * 0x1p112F);
    uint32_t special = magnitude >= 0x7c00U << 13 ? 0x7f800000U : 0;
    return float_of_bits(scaled | special | (bits & 0x8000U) << 16);
}

static void store_f16(uint8_t *bytes, double value)
{
    uint32_t bits = narrow_to_odd(value);
    uint32_t magnitude = 0;
    if (isnan(value)) {
        magnitude = 0x7e00;
    } else if (fabs(value) >= 65520) {
        magnitude = 0x7c00;
    } else if (fabs(value) < 0x1p-14) {
        magnitude = (uint32_t)lrint(fabs(value) * 0x1p24);
    } else {
        magnitude = shift_to_nearest_even((bits & 0x7fffffffU) - (112U << 23), 13);
    }
    store_16(bytes, (bits >> 16 & 0x8000U) | magnitude);
}

void decode_f16(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        values[index] = load_f16(bytes + 2 * index);
    }
}

void encode_f16(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        store_f16(bytes + 2 * index, values[index]);
    }
}

void decode_bf16(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        values[index] = float_of_bits(load_16(bytes + 2 * index) << 16);
    }
}

void encode_bf16(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        uint32_t rounded = shift_to_nearest_even(narrow_to_odd(values[index]), 16);
        store_16(bytes + 2 * index, isnan(values[index]) ? 0x7fc0 : rounded);
    }
}

void decode_f32(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        float value = 0;
        memcpy(&value, bytes + 4 * index, sizeof value);
        values[index] = value;
    }
}

void encode_f32(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        float value = (float)values[index];
        memcpy(bytes + 4 * index, &value, sizeof value);
    }
}

void decode_i32(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        int32_t value = 0;
        memcpy(&value, bytes + 4 * index, sizeof value);
        values[index] = value;
    }
}

void encode_i32(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        int32_t value = (int32_t)values[index];
        memcpy(bytes + 4 * index, &value, sizeof value);
    }
}

void decode_bool(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        values[index] = bytes[index] != 0;
    }
}

void encode_bool(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        bytes[index] = values[index] != 0;
    }
}
