/* A kernel small enough to test backends and streams by themselves, in both languages. */
#ifndef AK_TESTS_TINY_KERNEL_H
#define AK_TESTS_TINY_KERNEL_H

#include "backend/backend.h"

enum {
    TINY_GROUP_THREADS = 32
};

/* Thread i reads word i of view 0, applies `x = 3 * x + addend` `rounds` times, and writes word i
 * of view 1. It does not use view 2. */
typedef struct tiny_args {
    uint64_t views[3][AK_VIEW_BYTES / sizeof(uint64_t)];
    uint32_t addend;
    uint32_t rounds;
    uint32_t padding[2];
} tiny_args;

ak_program_source tiny_source(ak_api api);

/* What the kernel makes of `value`. */
uint32_t tiny_result(uint32_t value, uint32_t addend, uint32_t rounds);

/* Words 0, 1, 2 and so on. The caller frees them with ak_free. */
uint32_t *tiny_counting_words(size_t count);

#endif
