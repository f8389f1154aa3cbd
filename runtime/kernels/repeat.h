/* REPEAT, for a kernel in both languages. shaders/repeat.glsl says why a loop will not do on a GPU.
 * With KEEPS_LOOPS nothing that follows is unrolled, which a software driver compiles much faster.
 */
#if KEEPS_LOOPS
#undef UNROLL
#define UNROLL KEEP_LOOP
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
