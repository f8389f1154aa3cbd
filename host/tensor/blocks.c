/* The quantised types, as docs/operations.md defines them. That is by ggml's f32 arithmetic, so
 * this works in float. */
#include "tensor/codecs.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

enum {
    BLOCK = 32,
    HALF_BYTES = 2,
    Q8_BYTES = HALF_BYTES + BLOCK,
    NIBBLE_BYTES = BLOCK / 2,
    FIFTH_BYTES = BLOCK / 8
};

static float load_half(const uint8_t *bytes)
{
    double value = 0;
    decode_f16(bytes, 1, &value);
    return (float)value;
}

static void store_half(uint8_t *bytes, double value)
{
    encode_f16(&value, 1, bytes);
}

/* The first of a block's values with the largest magnitude. NaN counts as the largest. */
static float extreme_of(const double *values)
{
    double extreme = 0;
    for (int index = 0; index < BLOCK && !isnan(extreme); index++) {
        extreme = fabs(values[index]) <= fabs(extreme) ? extreme : values[index];
    }
    return (float)extreme;
}

/* Returns its inverse, or 0. */
static float store_scale(uint8_t *bytes, float scale)
{
    store_half(bytes, scale);
    return scale != 0 ? 1 / scale : 0;
}

static int whole_within(float value, float lowest, float highest)
{
    return (int)fminf(fmaxf(value, lowest), highest);
}

void decode_q8_0(const uint8_t *bytes, int64_t count, double *values)
{
    for (; count > 0; count -= BLOCK, values += BLOCK, bytes += Q8_BYTES) {
        double scale = load_half(bytes);
        for (int index = 0; index < BLOCK; index++) {
            values[index] = scale * ((bytes[HALF_BYTES + index] ^ 0x80) - 0x80);
        }
    }
}

void encode_q8_0(const double *values, int64_t count, uint8_t *bytes)
{
    for (; count > 0; count -= BLOCK, values += BLOCK, bytes += Q8_BYTES) {
        float inverse = store_scale(bytes, fabsf(extreme_of(values)) / 127);
        for (int index = 0; index < BLOCK; index++) {
            float level = roundf((float)values[index] * inverse);
            bytes[HALF_BYTES + index] = (uint8_t)whole_within(level, -127, 127);
        }
    }
}

/* ---- Codes of four or five bits ---- */

typedef struct code_format {
    int code_count;
    bool has_least;      /* a second f16, which is added. Without it the middle code is 0, */
    const float *levels; /* or the codes stand for these */
} code_format;

static const float iq4_nl_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

static int origin_code(const code_format *format)
{
    return format->has_least ? 0 : format->code_count / 2;
}

static int fifths_start(const code_format *format)
{
    return format->has_least ? 2 * HALF_BYTES : HALF_BYTES;
}

static int nibbles_start(const code_format *format)
{
    return fifths_start(format) + (format->code_count > 16 ? FIFTH_BYTES : 0);
}

static void decode_codes(code_format format, const uint8_t *bytes, int64_t count, double *values)
{
    for (; count > 0; count -= BLOCK, values += BLOCK) {
        const uint8_t *fifths = bytes + fifths_start(&format);
        const uint8_t *nibbles = bytes + nibbles_start(&format);
        float scale = load_half(bytes);
        float least = format.has_least ? load_half(bytes + HALF_BYTES) : -0.0F;
        for (int index = 0; index < BLOCK; index++) {
            int code = nibbles[index % NIBBLE_BYTES] >> index / NIBBLE_BYTES * 4 & 15;
            code |= fifths != nibbles ? (fifths[index / 8] >> index % 8 & 1) << 4 : 0;
            float level =
                format.levels ? format.levels[code] : (float)(code - origin_code(&format));
            values[index] = scale * level + least;
        }
        bytes = nibbles + NIBBLE_BYTES;
    }
}

static void choose_even_codes(const code_format *format, const double *values, uint8_t *bytes,
                              int *codes)
{
    float top = (float)(format->code_count - 1);
    float origin = (float)origin_code(format);
    float extreme = extreme_of(values);
    float least = format->has_least ? (float)values[0] : 0;
    float most = least;
    for (int index = 0; format->has_least && index < BLOCK; index++) {
        least = values[index] < least ? (float)values[index] : least;
        most = values[index] > most ? (float)values[index] : most;
    }
    float range = isfinite(extreme) ? most - least : fabsf(extreme);
    float inverse = store_scale(bytes, format->has_least ? range / top : extreme / -origin);
    if (format->has_least) {
        store_half(bytes + HALF_BYTES, least);
    }
    for (int index = 0; index < BLOCK; index++) {
        float steps = ((float)values[index] - least) * inverse;
        codes[index] = whole_within(steps + (origin + 0.5F), 0, top);
    }
}

static void choose_uneven_codes(const float *levels, const double *values, uint8_t *bytes,
                                int *codes)
{
    float extreme = extreme_of(values);
    float inverse = store_scale(bytes, fabsf(extreme) < 1e-15F ? 0 : extreme / levels[0]);
    float along = 0;
    float norm = 0;
    for (int index = 0; index < BLOCK; index++) {
        float value = (float)values[index];
        int code = 15;
        while (code > 0 && inverse * value < (levels[code - 1] + levels[code]) / 2) {
            code--;
        }
        codes[index] = code;
        along += value * value * levels[code] * value;
        norm += value * value * levels[code] * levels[code];
    }
    if (inverse != 0 && isfinite(along) && isfinite(norm)) {
        store_half(bytes, along / norm);
    }
}

static void encode_codes(code_format format, const double *values, int64_t count, uint8_t *bytes)
{
    for (; count > 0; count -= BLOCK, values += BLOCK) {
        uint8_t *fifths = bytes + fifths_start(&format);
        uint8_t *nibbles = bytes + nibbles_start(&format);
        int codes[BLOCK];
        if (format.levels) {
            choose_uneven_codes(format.levels, values, bytes, codes);
        } else {
            choose_even_codes(&format, values, bytes, codes);
        }
        bytes = nibbles + NIBBLE_BYTES;
        memset(fifths, 0, (size_t)(bytes - fifths));
        for (int index = 0; index < BLOCK; index++) {
            nibbles[index % NIBBLE_BYTES] |=
                (uint8_t)(codes[index] % 16 << index / NIBBLE_BYTES * 4);
            fifths[index / 8] |= (uint8_t)(codes[index] / 16 << index % 8);
        }
    }
}

#define CODE_FORMAT(name, ...)                                              \
    void decode_##name(const uint8_t *bytes, int64_t count, double *values) \
    {                                                                       \
        decode_codes((code_format){__VA_ARGS__}, bytes, count, values);     \
    }                                                                       \
    void encode_##name(const double *values, int64_t count, uint8_t *bytes) \
    {                                                                       \
        encode_codes((code_format){__VA_ARGS__}, values, count, bytes);     \
    }

CODE_FORMAT(q4_0, .code_count = 16)
CODE_FORMAT(q4_1, .code_count = 16, .has_least = true)
CODE_FORMAT(q5_0, .code_count = 32)
CODE_FORMAT(q5_1, .code_count = 32, .has_least = true)
CODE_FORMAT(iq4_nl, .code_count = 16, .levels = iq4_nl_levels)

/* ---- Floats of eight bits, which count in steps of 2^-9 until their exponent rises ---- */

void decode_f8_e4m3(const uint8_t *bytes, int64_t count, double *values)
{
    for (int64_t index = 0; index < count; index++) {
        int code = bytes[index] & 127;
        int steps = code < 8 ? code : (8 + code % 8) << (code / 8 - 1);
        values[index] = code == 127 ? NAN : steps * (bytes[index] & 128 ? -0x1p-9 : 0x1p-9);
    }
}

void encode_f8_e4m3(const double *values, int64_t count, uint8_t *bytes)
{
    for (int64_t index = 0; index < count; index++) {
        double steps = fmin(fabs(values[index]), 448) * 0x1p9;
        int doublings = steps < 16 ? 0 : ilogb(steps) - 3;
        long code = 8L * doublings + lrint(ldexp(steps, -doublings));
        bytes[index] =
            isnan(values[index]) ? 127 : (uint8_t)(code | (signbit(values[index]) ? 128 : 0));
    }
}
