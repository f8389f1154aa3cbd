/* What tuning tries beyond each variant's defaults. */
#include "ops/attention/plan.h"

/* clang-format off */
#define GPU false
#define SOFTWARE true

#define MATRIX(where, max_size, subgroups, rows, keys, more) \
    {"matrix", AK_TUNING_PREFILL, where, max_size, \
     "subgroups=" #subgroups ",subgroup_rows=" #rows ",keys=" #keys more}
#define REGISTER_DIMS(count) ",register_dims=" #count
#define PORTABLE(where, row_threads, key_threads, rows, keys, dims) \
    {"portable", AK_TUNING_PREFILL, where, 0, \
     "row_threads=" #row_threads ",key_threads=" #key_threads ",thread_rows=" #rows \
     ",thread_keys=" #keys ",staged_dims=" #dims}
#define CPU(max_size, row_vectors, block, keys) \
    {"cpu", AK_TUNING_PREFILL, SOFTWARE, max_size, \
     "row_vectors=" #row_vectors ",block=" #block ",keys=" #keys}

/* Decoding splits the keys until each compute unit has `groups`, so that is how splits are tuned:
 * their number must follow the length of each call. */
#define MATRIX_DECODE(where, subgroups, keys, groups) \
    {"matrix", AK_TUNING_DECODE, where, 0, \
     "decode_subgroups=" #subgroups ",decode_keys=" #keys ",decode_groups_per_unit=" #groups}
#define PORTABLE_DECODE(where, key_threads, keys, dims, groups) \
    {"portable", AK_TUNING_DECODE, where, 0, \
     "decode_key_threads=" #key_threads ",decode_thread_keys=" #keys ",decode_staged_dims=" #dims \
     ",decode_groups_per_unit=" #groups}
#define CPU_DECODE(keys, groups, more) \
    {"cpu", AK_TUNING_DECODE, SOFTWARE, 0, \
     "decode_keys=" #keys ",decode_groups_per_unit=" #groups more}

#define WMMA(waves, keys, more) \
    {"wmma", AK_TUNING_PREFILL, GPU, 0, "waves=" #waves ",keys=" #keys more}
#define WMMA_DECODE(waves, keys, groups) \
    {"wmma", AK_TUNING_DECODE, GPU, 0, \
     "decode_waves=" #waves ",decode_keys=" #keys ",decode_groups_per_unit=" #groups}

const ak_candidate_row ak_attention_candidates[] = {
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
    {"portable", AK_TUNING_PREFILL, GPU, 0, "products=f32"},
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
    CPU_DECODE(32, 4, ",decode_block=4"),
    {0},
};

#define BACKWARD(where, max_size, subgroups, rows, keys, key_subgroups, key_rows, queries, more) \
    {"matrix", AK_TUNING_PREFILL, where, max_size, \
     "subgroups=" #subgroups ",subgroup_rows=" #rows ",keys=" #keys ",key_subgroups=" #key_subgroups \
     ",key_subgroup_rows=" #key_rows ",queries=" #queries more}
#define PARTED ",register_dims=32"

const ak_candidate_row ak_backward_candidates[] = {
    BACKWARD(GPU, 128, 8, 16, 32, 8, 16, 16, ",key_buffers=4"),
    BACKWARD(GPU, 128, 4, 16, 32, 4, 16, 16, ",key_buffers=4"),
    BACKWARD(GPU, 128, 8, 16, 64, 8, 16, 32, ""),
    BACKWARD(GPU, 128, 8, 16, 32, 8, 16, 16, ",key_buffers=4,slab_mib=640"),
    BACKWARD(GPU, 64, 4, 32, 32, 8, 16, 64, ",buffers=4"),
    BACKWARD(GPU, 64, 4, 16, 64, 4, 16, 64, ""),
    BACKWARD(GPU, 0, 8, 16, 16, 8, 16, 16, ""),
    BACKWARD(GPU, 0, 4, 16, 16, 4, 16, 16, ""),
    BACKWARD(GPU, 128, 8, 16, 32, 8, 16, 32, PARTED),
    BACKWARD(SOFTWARE, 0, 2, 8, 16, 2, 8, 16, ""),

    {"wmma", AK_TUNING_PREFILL, GPU, 0, "waves=4"},
    {"wmma", AK_TUNING_PREFILL, GPU, 128, "keys=32,queries=32"},
    {"wmma", AK_TUNING_PREFILL, GPU, 128, "keys=16,register_dims=32"},

    {"portable", AK_TUNING_PREFILL, GPU, 0, "row_threads=16,key_threads=16,thread_rows=4,thread_keys=2"},
    {"portable", AK_TUNING_PREFILL, GPU, 0, "row_threads=8,key_threads=16,thread_rows=4,thread_keys=4"},

    CPU(128, 4, 4, 32),
    CPU(128, 3, 4, 128),
    CPU(256, 3, 4, 32),
    CPU(256, 2, 4, 64),
    CPU(0, 1, 8, 32),
    {0},
};
/* clang-format on */
