#include "ops/common/trial.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"

ak_status ak_trial_run(ak_device *device, ak_program *const *programs, void *memory,
                       size_t size_bytes, ak_trial_launches emit, const void *user)
{
    const ak_buffer_params params = {
        .struct_size = sizeof params, .size_bytes = size_bytes, .data = memory};
    ak_buffer *buffer = NULL;
    ak_stream *stream = NULL;
    ak_status status = ak_buffer_create(device, &params, &buffer);
    if (status == AK_OK)
        status = ak_stream_create(device, NULL, &stream);
    if (status == AK_OK)
        status = emit(user, buffer, AK_RECORDER(stream, programs));
    if (status == AK_OK)
        status = ak_stream_finish(stream);
    if (status == AK_OK)
        status = ak_buffer_read(buffer, 0, memory, size_bytes);
    ak_stream_destroy(stream);
    ak_buffer_destroy(buffer);
    return status;
}

static uint32_t code_of(uint32_t seed, uint32_t row, uint32_t column)
{
    uint32_t hash = (seed * 4099 + row) * 0x9E3779B1u + column;
    hash = (hash ^ hash >> 15) * 0x85EBCA6Bu;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
    return hash >> 28;
}

float ak_trial_value(uint32_t seed, uint32_t row, uint32_t column)
{
    return ((float)code_of(seed, row, column) - 8) / 4;
}

float ak_trial_stored_value(uint32_t dtype, uint32_t seed, uint32_t row, uint32_t column)
{
    if (!ak_dtype_is_quantised(dtype))
        return ak_trial_value(seed, row, column);
    uint8_t block[AK_MAX_BLOCK_BYTES] = {0};
    return ak_dtype_row_of(dtype)->put(block, 0, code_of(seed, row, column));
}

double ak_trial_dot(uint32_t seed, uint32_t row, uint32_t other_dtype, uint32_t other_seed,
                    uint32_t other_row, uint32_t width)
{
    double sum = 0;
    for (uint32_t column = 0; column < width; column++)
        sum += ak_trial_value(seed, row, column) *
               ak_trial_stored_value(other_dtype, other_seed, other_row, column);
    return sum;
}

/* For values that the type holds exactly and that are not subnormal. */
static uint16_t narrow(float value, uint32_t dtype)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == AK_BF16 || value == 0)
        return (uint16_t)(bits >> 16);
    return (uint16_t)((bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - 0x38000000) >> 13);
}

void ak_trial_write_row(void *destination, uint32_t dtype, uint32_t seed, uint32_t row,
                        uint32_t width)
{
    uint8_t *bytes = destination;
    for (uint32_t column = 0; column < width; column++) {
        const float value = ak_trial_value(seed, row, column);
        const uint16_t bits = narrow(value, dtype);
        const uint32_t in_block = column % ak_dtype_block_elements(dtype);
        if (ak_dtype_is_quantised(dtype))
            ak_dtype_row_of(dtype)->put(bytes + ak_dtype_bytes(dtype, column - in_block), in_block,
                                        code_of(seed, row, column));
        else if (dtype == AK_F32)
            memcpy(bytes + sizeof value * column, &value, sizeof value);
        else
            memcpy(bytes + sizeof bits * column, &bits, sizeof bits);
    }
}

void ak_trial_write_mask(void *destination, uint32_t mask_dtype)
{
    *(uint8_t *)destination = mask_dtype == AK_BOOL;
}

static float read_element(const uint8_t *bytes, uint32_t dtype)
{
    uint32_t bits = 0;
    memcpy(&bits, bytes, ak_dtype_bytes(dtype, 1));
    if (dtype == AK_F16) {
        /* Infinities and NaN come out as 65,536 or more, which no test expects. */
        const int exponent = (int)(bits >> 10 & 31);
        const float magnitude =
            ldexpf((float)((bits & 1023) | (exponent ? 1024 : 0)), (exponent ? exponent : 1) - 25);
        return bits >> 15 ? -magnitude : magnitude;
    }
    bits <<= dtype == AK_BF16 ? 16 : 0;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

ak_status ak_trial_expect(const void *tensor, uint32_t dtype, size_t index, double expected,
                          double limit)
{
    const double actual =
        read_element((const uint8_t *)tensor + ak_dtype_bytes(dtype, index), dtype);
    if (fabs(actual - expected) <= limit)
        return AK_OK;
    return ak_fail(AK_ERROR_SELF_TEST, "it failed its self-test: output %zu is %g, not %g", index,
                   actual, expected);
}
