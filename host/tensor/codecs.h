/* What the table in element.c points to. scalars.c and blocks.c define them. */
#ifndef HOST_TENSOR_CODECS_H
#define HOST_TENSOR_CODECS_H

#include <stdint.h>

typedef void block_decoder(const uint8_t *bytes, int64_t count, double *values);
typedef void block_encoder(const double *values, int64_t count, uint8_t *bytes);

block_decoder decode_f32, decode_f16, decode_bf16, decode_i32, decode_bool;
block_encoder encode_f32, encode_f16, encode_bf16, encode_i32, encode_bool;

block_decoder decode_q8_0, decode_q4_0, decode_q4_1, decode_q5_0, decode_q5_1, decode_iq4_nl,
    decode_f8_e4m3;
block_encoder encode_q8_0, encode_q4_0, encode_q4_1, encode_q5_0, encode_q5_1, encode_iq4_nl,
    encode_f8_e4m3;

#endif
