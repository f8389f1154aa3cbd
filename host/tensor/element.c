#include "tensor/element.h"

#include "support/failure.h"
#include "tensor/codecs.h"

#include <math.h>
#include <string.h>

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
