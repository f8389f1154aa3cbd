/* The matrix vocabulary of a variant, for a kernel that is one text over all of them. */
#ifndef AK_PLAN_VOCABULARY_H
#define AK_PLAN_VOCABULARY_H

#include "plan/design.h"

typedef struct ak_vocabulary {
    uint32_t dtype; /* of the operands */
    uint32_t lanes, rows, columns, depth;
    uint32_t subgroup_bytes; /* of local memory, beside the pool */
    bool needs_the_group;    /* every subgroup must reach every multiply */
    ak_matrix_use use;       /* of cooperative matrices */
} ak_vocabulary;

/* Cooperative matrices for a variant of Vulkan, whose tunables start with AK_MATRIX_TUNABLES. For
 * one of OpenCL it is cl/wmma.cl, emulated if the variant is manual. */
ak_status ak_vocabulary_choose(ak_design *design, uint32_t dtype, ak_vocabulary *words);

void ak_vocabulary_define(const ak_design *design, const ak_vocabulary *words,
                          ak_program_spec *spec);

#endif
