#include "tensor/element.h"

#include "support/failure.h"
#include "tensor/blocks.h"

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

static void decode_f16(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        values[index] = load_f16(bytes + 2 * index);
    }
}

static void encode_f16(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        store_f16(bytes + 2 * index, values[index]);
    }
}

static void decode_bf16(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        values[index] = float_of_bits(load_16(bytes + 2 * index) << 16);
    }
}

static void encode_bf16(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        uint32_t rounded = shift_to_nearest_even(narrow_to_odd(values[index]), 16);
        store_16(bytes + 2 * index, isnan(values[index]) ? 0x7fc0 : rounded);
    }
}

static void decode_f32(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        float value = 0;
        memcpy(&value, bytes + 4 * index, sizeof value);
        values[index] = value;
    }
}

static void encode_f32(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        float value = (float)values[index];
        memcpy(bytes + 4 * index, &value, sizeof value);
    }
}

static void decode_i32(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        int32_t value = 0;
        memcpy(&value, bytes + 4 * index, sizeof value);
        values[index] = value;
    }
}

static void encode_i32(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        int32_t value = (int32_t)values[index];
        memcpy(bytes + 4 * index, &value, sizeof value);
    }
}

static void decode_bool(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        values[index] = bytes[index] != 0;
    }
}

static void encode_bool(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        bytes[index] = values[index] != 0;
    }
}

static const element_type types[] = {
    [AK_F32] = {"f32", 1, 4, 24, -126, decode_f32, encode_f32},
    [AK_F16] = {"f16", 1, 2, 11, -14, decode_f16, encode_f16},
    [AK_BF16] = {"bf16", 1, 2, 8, -126, decode_bf16, encode_bf16},
    [AK_I32] = {"i32", 1, 4, 0, 0, decode_i32, encode_i32},
    [AK_BOOL] = {"bool", 1, 1, 0, 0, decode_bool, encode_bool},
    [AK_Q8_0] = {"q8_0", 32, 34, 0, 0, decode_q8_0, encode_q8_0},
    [AK_Q4_0] = {"q4_0", 32, 18, 0, 0, decode_q4_0, encode_q4_0},
    [AK_Q4_1] = {"q4_1", 32, 20, 0, 0, decode_q4_1, encode_q4_1},
    [AK_Q5_0] = {"q5_0", 32, 22, 0, 0, decode_q5_0, encode_q5_0},
    [AK_Q5_1] = {"q5_1", 32, 24, 0, 0, decode_q5_1, encode_q5_1},
    [AK_IQ4_NL] = {"iq4_nl", 32, 18, 0, 0, decode_iq4_nl, encode_iq4_nl},
    [AK_F8_E4M3] = {"f8_e4m3", 8, 8, 0, 0, decode_f8_e4m3, encode_f8_e4m3},
};

const element_type *element_type_of(ak_dtype dtype)
{
    return dtype < COUNT_OF(types) ? &types[dtype] : NULL;
}

ak_dtype element_type_named(const char *name)
{
    for (size_t index = AK_F32; index < COUNT_OF(types); index++) {
        if (strcmp(types[index].name, name) == 0) {
            return (ak_dtype)index;
        }
    }
    return 0;
}

bool element_is_floating(ak_dtype dtype)
{
    return types[dtype].precision_bits > 0;
}

int64_t element_bytes(ak_dtype dtype, int64_t count)
{
    const element_type *type = &types[dtype];
    return (type->block_elements == 1 ? count : count / type->block_elements) * type->block_bytes;
}

double element_spacing(ak_dtype dtype, double value)
{
    const element_type *type = &types[dtype];
    int exponent = value != 0 && isfinite(value) ? ilogb(value) : type->min_exponent;
    exponent = exponent > type->min_exponent ? exponent : type->min_exponent;
    return ldexp(1, exponent + 1 - type->precision_bits);
}

bool elements_are_finite(ak_dtype dtype, const uint8_t *bytes, size_t size_bytes)
{
    /* The exponent lies in an element's last two bytes. */
    size_t step = (size_t)element_type_of(dtype)->block_bytes;
    unsigned exponent = dtype == AK_F16 ? 0x7c00 : 0x7f80;
    bool finite = true;
    for (size_t at = step - 2; at < size_bytes; at += step) {
        finite &= ((bytes[at] | (unsigned)bytes[at + 1] << 8) & exponent) != exponent;
    }
    return finite;
}

double element_round(ak_dtype dtype, double value)
{
    uint8_t bytes[sizeof(float)];
    element_type_of(dtype)->encode(&value, 1, bytes);
    element_type_of(dtype)->decode(bytes, 1, &value);
    return value;
}

void elements_as_appended(ak_dtype dtype, int64_t count, double *values)
{
    const element_type *type = &types[dtype];
    for (double *block = values; block < values + count; block += type->block_elements) {
        uint8_t bytes[UINT8_MAX];
        type->encode(block, type->block_elements, bytes);
        type->decode(bytes, type->block_elements, block);
    }
}
