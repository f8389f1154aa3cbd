/* cl/wmma.cl lane for lane in plain OpenCL C, from the layout that AMD documents.
 *
 * Lanes meet in local memory, so every thread of the group must reach each call. */

/* CPU drivers take minutes over code with barriers, unless there is little of it. */
#undef UNROLL
#define UNROLL KEEP_LOOP
/* Not static: PoCL crashes once the address of local memory is folded into such a function. Nor can
 * Oclgrind run what inlining leaves of one that returns an array. */
#define LANE_FUNCTION __attribute__((noinline))

STRUCT(wave_memory)
{
    uint8 a_words[LANE_COUNT];
    uint8 b_words[LANE_COUNT];
    float a[BLOCK_ROWS][BLOCK_ROWS]; /* by column, then row */
    uint4 words[LANE_COUNT];
};

#define MATRIX_MEMORY wave_memory waves[GROUP_THREADS / LANE_COUNT];
#define OWN_WAVE (&scratch.waves[SUBGROUP_INDEX])

FUNCTION float16 widen_operand(uint8 words, uint dtype)
{
    union {
        uint8 words;
        uchar bytes[32];
    } operand = {words};
    return dtype == DTYPE_F16 ? vload_half16(0, (const half *)operand.bytes)
                              : as_float16(convert_uint16(as_ushort16(words)) << 16);
}

LANE_FUNCTION void offer_operands(__local wave_memory *wave, uint lane, uint8 a, uint8 b,
                                  uint dtype)
{
    float elements[BLOCK_ROWS];
    vstore16(widen_operand(a, dtype), 0, elements);
    wave->a_words[lane] = a;
    wave->b_words[lane] = b;
    for (uint k = lane / BLOCK_ROWS * 8u; k < lane / BLOCK_ROWS * 8u + 8u; k++)
        wave->a[k][lane % BLOCK_ROWS] = elements[k];
}

/* The hardware's result is undefined where the halves disagree. Here it is NaN. */
LANE_FUNCTION float8 multiply_operands(__local wave_memory *wave, uint lane, float8 c, uint dtype)
{
    float elements[BLOCK_ROWS];
    vstore16(widen_operand(wave->b_words[lane], dtype), 0, elements);
    for (uint k = 0u; k < BLOCK_ROWS; k++) {
        float16 column = vload16(0, wave->a[k]);
        c += (lane < BLOCK_ROWS ? column.even : column.odd) * elements[k];
    }
    bool halves_agree = all(wave->a_words[lane] == wave->a_words[lane ^ BLOCK_ROWS]) &&
                        all(wave->b_words[lane] == wave->b_words[lane ^ BLOCK_ROWS]);
    return halves_agree ? c : (float8)(NAN);
}

FUNCTION float8 emulate_wmma(__local wave_memory *wave, uint lane, uint8 a, uint8 b, float8 c,
                             uint dtype)
{
    offer_operands(wave, lane, a, b, dtype);
    group_barrier();
    c = multiply_operands(wave, lane, c, dtype);
    group_barrier();
    return c;
}

FUNCTION uint4 emulate_other_half(__local wave_memory *wave, uint lane, uint4 words)
{
    wave->words[lane] = words;
    group_barrier();
    words = wave->words[lane ^ BLOCK_ROWS];
    group_barrier();
    return words;
}

#define wmma(a, b, c, dtype) emulate_wmma(OWN_WAVE, LANE, a, b, c, dtype)
#define other_half4(words) emulate_other_half(OWN_WAVE, LANE, words)
#define other_half(word) other_half4((uint4)(word)).x

#define MATRICES_NEED_THE_GROUP 1
#define same_in_subgroup(value) (value)
#define RARE_PATH()
#define PIN(value)
#define KEEP_ORDER()
