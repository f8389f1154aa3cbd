/* cl/wmma.cl lane for lane in plain OpenCL C, from the layout that AMD documents.
 *
 * Lanes meet in local memory, so every thread of the group must reach each call. */

/* CPU drivers take minutes over unrolled code with barriers. */
#undef UNROLL
#define UNROLL KEEP_LOOP

STRUCT(wave_memory)
{
    uint8 a_words[WAVE_LANES];
    uint8 b_words[WAVE_LANES];
    float a[BLOCK][BLOCK]; /* by column, then row */
    uint4 words[WAVE_LANES];
};

#define WAVE_MEMORY wave_memory waves[GROUP_THREADS / WAVE_LANES];
#define OWN_WAVE (&scratch.waves[thread_index() / WAVE_LANES])
#define OWN_LANE (thread_index() % WAVE_LANES)

FUNCTION float16 widen_operand(uint8 words)
{
#if Q_DTYPE == DTYPE_F16
    union {
        uint8 words;
        uchar bytes[32];
    } operand = {words};
    return vload_half16(0, (const half *)operand.bytes);
#else
    return as_float16(convert_uint16(as_ushort16(words)) << 16);
#endif
}

/* The hardware's result is undefined where the halves disagree. Here it is NaN. */
FUNCTION float8 emulate_wmma(__local wave_memory *wave, uint8 a, uint8 b, float8 c)
{
    float elements[BLOCK];
    vstore16(widen_operand(a), 0, elements);
    wave->a_words[OWN_LANE] = a;
    wave->b_words[OWN_LANE] = b;
    for (uint k = 8u * LANE_HALF; k < 8u * LANE_HALF + 8u; k++)
        wave->a[k][LANE_ROW] = elements[k];
    group_barrier();

    vstore16(widen_operand(b), 0, elements);
    for (uint k = 0u; k < BLOCK; k++) {
        float16 column = vload16(0, wave->a[k]);
        c += (LANE_HALF == 0u ? column.even : column.odd) * elements[k];
    }
    uint twin = OWN_LANE ^ BLOCK;
    if (any(a != wave->a_words[twin]) || any(b != wave->b_words[twin]))
        c = (float8)(NAN);
    group_barrier();
    return c;
}

FUNCTION uint4 emulate_other_half(__local wave_memory *wave, uint4 words)
{
    wave->words[OWN_LANE] = words;
    group_barrier();
    words = wave->words[OWN_LANE ^ BLOCK];
    group_barrier();
    return words;
}

#define wmma(a, b, c) emulate_wmma(OWN_WAVE, a, b, c)
#define other_half4(words) emulate_other_half(OWN_WAVE, words)
#define other_half(word) other_half4((uint4)(word)).x

/* An idle wave must still reach the barriers. */
#define wave_has_work(condition) true
#define RARE_PATH()
