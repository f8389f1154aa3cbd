/* REPEAT, for a kernel in both languages. shaders/repeat.glsl says why a loop will not do on a GPU.
 * With KEEPS_LOOPS nothing that follows is unrolled, which a software driver compiles much faster.
 */
#ifndef AK_KERNELS_REPEAT_H
#define AK_KERNELS_REPEAT_H

#if KEEPS_LOOPS
#undef UNROLL
#define UNROLL KEEP_LOOP
#endif

/* A compiler would sooner spill than repeat a load or a little arithmetic. Nothing that is made
 * from an opaque value is moved above it, or out of a loop in which `key` changes. */
#if defined(__AMDGCN__)
FUNCTION uint opaque(uint value, uint key)
{
    __asm__ volatile("" : "+v"(value) : : "memory");
    return value;
}
#else
#define opaque(value, key) ((value) + ((key)&UNKNOWN_ZERO))
#endif

#if defined(__OPENCL_VERSION__) || KEEPS_LOOPS
#undef REPEAT
#define REPEAT(count, i, statement)                \
    UNROLLED_FOR (uint i = 0u; i < (count); i++) { \
        statement;                                 \
    }
#elif !defined(REPEAT)
#include "shaders/repeat.glsl"
#endif

#endif
