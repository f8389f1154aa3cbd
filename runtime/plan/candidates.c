#include "plan/candidates.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"

/* clang-format off */
#define GPU false
#define SOFTWARE true

#define MATRIX(where, max_size, subgroups, rows, keys, more) \
    {AK_OP_ATTENTION, "matrix", AK_TUNING_PREFILL, where, max_size, \
     "subgroups=" #subgroups ",subgroup_rows=" #rows ",keys=" #keys more}
#define REGISTER_DIMS(count) ",register_dims=" #count
#define PORTABLE(where, row_threads, key_threads, rows, keys, dims) \
    {AK_OP_ATTENTION, "portable", AK_TUNING_PREFILL, where, 0, \
     "row_threads=" #row_threads ",key_threads=" #key_threads ",thread_rows=" #rows \
     ",thread_keys=" #keys ",staged_dims=" #dims}
#define CPU(max_size, row_vectors, block, keys) \
    {AK_OP_ATTENTION, "cpu", AK_TUNING_PREFILL, SOFTWARE, max_size, \
     "row_vectors=" #row_vectors ",block=" #block ",keys=" #keys}

/* Decoding splits the keys until each compute unit has `groups`, so that is how splits are tuned:
 * their number must follow the length of each call. */
#define MATRIX_DECODE(where, subgroups, keys, groups) \
    {AK_OP_ATTENTION, "matrix", AK_TUNING_DECODE, where, 0, \
     "decode_subgroups=" #subgroups ",decode_keys=" #keys ",decode_groups_per_unit=" #groups}
#define PORTABLE_DECODE(where, key_threads, keys, dims, groups) \
    {AK_OP_ATTENTION, "portable", AK_TUNING_DECODE, where, 0, \
     "decode_key_threads=" #key_threads ",decode_thread_keys=" #keys ",decode_staged_dims=" #dims \
     ",decode_groups_per_unit=" #groups}
#define CPU_DECODE(keys, groups, more) \
    {AK_OP_ATTENTION, "cpu", AK_TUNING_DECODE, SOFTWARE, 0, \
     "decode_keys=" #keys ",decode_groups_per_unit=" #groups more}

#define WMMA(waves, keys, more) \
    {AK_OP_ATTENTION, "wmma", AK_TUNING_PREFILL, GPU, 0, "waves=" #waves ",keys=" #keys more}
#define WMMA_DECODE(waves, keys, groups) \
    {AK_OP_ATTENTION, "wmma", AK_TUNING_DECODE, GPU, 0, \
     "decode_waves=" #waves ",decode_keys=" #keys ",decode_groups_per_unit=" #groups}

/* For each variant. */
#define SOFTMAX(where, threads, vectors) \
    {AK_OP_SOFTMAX, NULL, AK_TUNING_ANY_PHASE, where, 0, "threads=" #threads ",thread_vectors=" #vectors}

const ak_candidate_row ak_candidate_rows[] = {
    MATRIX(GPU, 0, 8, 16, 64, ""),
    MATRIX(GPU, 0, 4, 16, 64, ""),
    MATRIX(GPU, 0, 8, 16, 32, ""),
    MATRIX(GPU, 0, 4, 16, 32, ""),
    MATRIX(GPU, 64, 4, 32, 64, REGISTER_DIMS(1)),
    MATRIX(GPU, 64, 4, 32, 64, ""),
    MATRIX(GPU, 128, 4, 32, 32, REGISTER_DIMS(32)),
    MATRIX(GPU, 128, 8, 8, 32, ""),
    MATRIX(GPU, 0, 4, 16, 32, REGISTER_DIMS(1)),
    MATRIX(SOFTWARE, 0, 2, 8, 16, ""),
    MATRIX(SOFTWARE, 0, 8, 8, 16, ""),
    MATRIX(SOFTWARE, 0, 4, 8, 8, ""),

    WMMA(8, 32, ""),
    WMMA(4, 64, ""),
    WMMA(4, 32, ""),
    WMMA(8, 64, REGISTER_DIMS(32)),

    PORTABLE(GPU, 8, 16, 8, 4, 32),
    PORTABLE(GPU, 16, 8, 4, 8, 32),
    PORTABLE(GPU, 8, 16, 4, 2, 32),
    PORTABLE(GPU, 16, 16, 4, 4, 32),
    PORTABLE(GPU, 8, 16, 4, 4, 16),
    PORTABLE(GPU, 4, 32, 4, 2, 32),
    PORTABLE(SOFTWARE, 8, 8, 4, 4, 16),
    PORTABLE(SOFTWARE, 2, 16, 8, 2, 16),

    CPU(256, 4, 4, 32),
    CPU(256, 3, 4, 128),
    CPU(256, 3, 8, 64),
    CPU(0, 2, 4, 64),
    CPU(0, 2, 8, 32),

    MATRIX_DECODE(GPU, 4, 64, 2),
    MATRIX_DECODE(GPU, 2, 32, 4),
    MATRIX_DECODE(GPU, 1, 16, 8),
    MATRIX_DECODE(GPU, 4, 64, 1),
    MATRIX_DECODE(GPU, 4, 64, 4),
    MATRIX_DECODE(GPU, 2, 32, 8),
    MATRIX_DECODE(GPU, 1, 16, 16),
    MATRIX_DECODE(SOFTWARE, 1, 16, 1),
    MATRIX_DECODE(SOFTWARE, 1, 16, 8),

    WMMA_DECODE(4, 32, 6),
    WMMA_DECODE(2, 32, 6),
    WMMA_DECODE(2, 16, 12),
    WMMA_DECODE(8, 64, 2),

    PORTABLE_DECODE(GPU, 64, 1, 32, 4),
    PORTABLE_DECODE(GPU, 64, 1, 32, 16),
    PORTABLE_DECODE(GPU, 32, 1, 64, 16),
    PORTABLE_DECODE(GPU, 32, 2, 32, 16),
    PORTABLE_DECODE(GPU, 128, 1, 32, 4),
    PORTABLE_DECODE(SOFTWARE, 16, 2, 16, 2),
    PORTABLE_DECODE(SOFTWARE, 16, 2, 16, 8),

    CPU_DECODE(16, 2, ""),
    CPU_DECODE(64, 1, ""),
    CPU_DECODE(32, 4, ",decode_lanes=8"),

    SOFTMAX(GPU, 128, 4),
    SOFTMAX(GPU, 256, 4),
    SOFTMAX(GPU, 256, 8),
    SOFTMAX(GPU, 256, 2),
    SOFTMAX(GPU, 512, 8),
    SOFTMAX(GPU, 64, 16),
    SOFTMAX(SOFTWARE, 16, 4),
    SOFTMAX(SOFTWARE, 32, 8),
    {0},
};
/* clang-format on */

bool ak_candidate_row_applies(const ak_candidate_row *row, const ak_device_facts *facts,
                              const ak_tuning *problem_class)
{
    const ak_variant *variant = problem_class->variant;
    return row->operation == variant->operation &&
           (!row->variant || strcmp(row->variant, variant->name) == 0) &&
           row->phase == (problem_class->phase == AK_TUNING_SHORT ? AK_TUNING_PREFILL
                                                                  : problem_class->phase) &&
           row->for_software == (facts->kind == AK_DEVICE_SOFTWARE) &&
           (!row->max_size || problem_class->max_size <= row->max_size);
}

ak_tuning ak_tuning_for_class(const ak_design *design, uint32_t dtype, uint32_t size,
                              ak_tuning_phase phase)
{
    const ak_variant *variant = design->variant;
    const uint32_t most = ak_next_power_of_two(size);
    ak_tuning tuning = {.variant = variant,
                        .dtype = dtype,
                        .min_size = most / 2 + 1,
                        .max_size = most,
                        .preferred = true,
                        .phase = phase};
    for (uint32_t i = 0; i < variant->tunable_count; i++)
        if (ak_text_starts_with(variant->tunables[i].name, "decode_") ==
            (phase == AK_TUNING_DECODE))
            tuning.values.at[i] = design->values.at[i];
    return tuning;
}
