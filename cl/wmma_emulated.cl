/* cl/wmma.cl lane for lane in plain OpenCL C, from the layout that AMD documents.
 *
 * Lanes meet in local memory, so every thread of the group must reach each call. */

/* CPU drivers take minutes over code with barriers, unless there is little of it. */
#undef UNROLL
#define UNROLL KEEP_LOOP
/* Not static: PoCL crashes once the address of local memory is folded into such a function. */
#define LANE_FUNCTION __attribute__((noinline))

STRUCT(wave_memory)
{
    uint8 a_words[WAVE_LANES];
    uint8 b_words[WAVE_LANES];
    float a[BLOCK][BLOCK]; /* by column, then row */
    uint4 words[WAVE_LANES];
};

#define WAVE_MEMORY wave_memory waves[GROUP_THREADS / WAVE_LANES];
#define OWN_WAVE (&scratch.waves[self.thread / WAVE_LANES])
#define OWN_LANE (self.thread % WAVE_LANES)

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

LANE_FUNCTION void offer_operands(__local wave_memory *wave, uint lane, uint8 a, uint8 b)
{
    float elements[BLOCK];
    vstore16(widen_operand(a), 0, elements);
    wave->a_words[lane] = a;
    wave->b_words[lane] = b;
    for (uint k = lane / BLOCK * 8u; k < lane / BLOCK * 8u + 8u; k++)
        wave->a[k][lane % BLOCK] = elements[k];
}

/* The hardware's result is undefined where the halves disagree. Here it is NaN. */
LANE_FUNCTION float8 multiply_operands(__local wave_memory *wave, uint lane, float8 c)
{
    float elements[BLOCK];
    vstore16(widen_operand(wave->b_words[lane]), 0, elements);
    for (uint k = 0u; k < BLOCK; k++) {
        float16 column = vload16(0, wave->a[k]);
        c += (lane < BLOCK ? column.even : column.odd) * elements[k];
    }
    bool halves_agree = all(wave->a_words[lane] == wave->a_words[lane ^ BLOCK]) &&
                        all(wave->b_words[lane] == wave->b_words[lane ^ BLOCK]);
    return halves_agree ? c : (float8)(NAN);
}

FUNCTION float8 emulate_wmma(__local wave_memory *wave, uint lane, uint8 a, uint8 b, float8 c)
{
    offer_operands(wave, lane, a, b);
    group_barrier();
    c = multiply_operands(wave, lane, c);
    group_barrier();
    return c;
}

FUNCTION uint4 emulate_other_half(__local wave_memory *wave, uint lane, uint4 words)
{
    wave->words[lane] = words;
    group_barrier();
    words = wave->words[lane ^ BLOCK];
    group_barrier();
    return words;
}

#define wmma(a, b, c) emulate_wmma(OWN_WAVE, OWN_LANE, a, b, c)
#define other_half4(words) emulate_other_half(OWN_WAVE, OWN_LANE, words)
#define other_half(word) other_half4((uint4)(word)).x

/* An idle wave must still reach the barriers. */
#define wave_has_work(condition) true
#define RARE_PATH()
#define PIN(value)
#define KEEP_ORDER()
