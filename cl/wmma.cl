/* All that a WMMA kernel takes from RDNA3, in waves of 32. cl/wmma_emulated.cl is the same in plain
 * OpenCL C.
 *
 * With r = lane % 16 and h = lane / 16, wmma(a, b, c) gives A B + C for 16 x 16 matrices, where
 * a[k] = A[r][k] and b[k] = B[k][r], two to a word, and c[i] = C[2 i + h][r]. So both halves of a
 * wave must bring the same a and b. */
#define WAVE_LANES 32u
#define BLOCK 16u
#define LANE_ROW (self.thread % BLOCK)
#define LANE_HALF (self.thread / BLOCK % 2u)

#if WMMA_EMULATED
#include "cl/wmma_emulated.cl"
#else

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define WAVE_MEMORY

/* A function in which lanes never meet. */
#define LANE_FUNCTION FUNCTION

FUNCTION float8 wmma(uint8 a, uint8 b, float8 c)
{
#if Q_DTYPE == DTYPE_F16
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), c);
#else
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as_short16(a), as_short16(b), c);
#endif
}

/* The word of lane ^ 16. The two constants name, for each lane, the same place in the other half.
 */
FUNCTION uint other_half(uint word)
{
    return __builtin_amdgcn_permlanex16(word, word, 0x76543210u, 0xFEDCBA98u, false, false);
}

FUNCTION uint4 other_half4(uint4 words)
{
    return make_uint4(other_half(words.x), other_half(words.y), other_half(words.z),
                      other_half(words.w));
}

/* For a condition that is the same in every lane. It makes the branch a scalar one, which a wave
 * really skips. */
#define wave_has_work(condition) (__builtin_amdgcn_readfirstlane((int)(condition)) != 0)

/* Opens a branch that most steps skip. The compiler then cannot flatten it into selects, and the
 * count of the loop's instructions can find it. */
#define RARE_PATH() __asm__ volatile("; rare path")

/* The compiler would sooner spill than repeat a little arithmetic or delay a load. A pinned value
 * is finished here, and nothing made from it is hoisted above. No instruction is moved across
 * KEEP_ORDER. */
#define PIN(value) __asm__ volatile("" : "+v"(value))
#define KEEP_ORDER() __builtin_amdgcn_sched_barrier(0)

#endif
