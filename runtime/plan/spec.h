/* A program as the planner asks for it: a kernel file and integer defines. No other text reaches
 * kernel source. */
#ifndef AK_PLAN_SPEC_H
#define AK_PLAN_SPEC_H

#include <stdint.h>

enum {
    AK_MAX_DEFINES = 72
};

typedef struct ak_define {
    const char *name; /* a string literal */
    uint32_t value;
} ak_define;

typedef struct ak_program_spec {
    const char *name; /* for messages, such as "attention-matrix" */
    const char
        *file; /* an embedded file, such as "runtime/ops/attention/kernels/attention_matrix.comp" */
    uint32_t group_threads;
    uint32_t subgroup_size; /* 0: the kernel uses no subgroup operation */
    uint32_t view_count;
    uint32_t args_bytes;
    uint32_t define_count;
    ak_define defines[AK_MAX_DEFINES];
} ak_program_spec;

static inline void ak_spec_define(ak_program_spec *spec, const char *name, uint32_t value)
{
    if (spec->define_count < AK_MAX_DEFINES)
        spec->defines[spec->define_count++] = (ak_define){name, value};
}

static inline void ak_spec_define_all(ak_program_spec *spec, const ak_define *defines,
                                      uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        ak_spec_define(spec, defines[i].name, defines[i].value);
}

#endif
