/* Plans attention: tiles and programs for a problem, then launches for each call. */
#ifndef AK_OPS_ATTENTION_PLAN_H
#define AK_OPS_ATTENTION_PLAN_H

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/attention/kernels/attention_args.h"

enum {
    AK_MAX_DECODE_QUERIES = 16,
    AK_MAX_SPLITS = 1024,
    AK_SURVEY_TILES = 16384,         /* a call with more goes without a survey of its mask */
    AK_SURVEY_LEAST_SCORES = 1 << 18 /* in one head; fewer are not worth the dispatch */
};

typedef enum ak_attention_phase {
    AK_PREFILL, /* a tile is many queries of one head */
    AK_DECODE,  /* a tile is few queries of the heads that share a KV head, and keys are split */
    AK_PHASE_COUNT
} ak_attention_phase;

/* How one program shares out the work. */
typedef struct ak_attention_tiling {
    uint32_t rows; /* 0 when the plan has no program for the phase */
    uint32_t step_keys;
    uint32_t slice_count;     /* groups that share a tile, each with part of V's columns */
    uint32_t step_iterations; /* at most this many loop iterations in one thread for each step */
    uint32_t groups_per_unit; /* decoding splits the keys until a compute unit has this many */
    uint32_t max_group_keys;
    uint32_t program_index;
} ak_attention_tiling;

typedef struct ak_attention_design {
    ak_design base;
    /* Checked, with every default filled in. An unbounded window is UNBOUNDED_WINDOW, and causal
     * attention has a right window of 0. */
    ak_attention_desc desc;
    ak_attention_tiling tilings[AK_PHASE_COUNT];
    uint32_t merge_program_index;
    uint32_t survey_program_index; /* 0 when the mask is not surveyed */
    uint64_t partial_bytes;        /* the workspace starts with these; the survey follows */
} ak_attention_design;

/* What an attention variant's `kernel` points to. */
typedef struct ak_attention_kernel {
    const char *name;
    const char *file;
    bool on_matrix_units;
    bool goes_head_by_head; /* without splits, its groups do not take the longest tiles first */
    /* Settles the phase's tunables. Sets the tiling from `rows` to `groups_per_unit`, and adds the
     * threads and the variant's own defines to the spec. AK_ERROR_UNSUPPORTED says why not. */
    ak_status (*shape)(ak_attention_design *design, ak_attention_phase phase,
                       ak_attention_tiling *tiling, ak_program_spec *spec);
} ak_attention_kernel;

/* A checked call. Strides are by batch, head and row. */
typedef struct ak_attention_call {
    ak_operand operands[BACKWARD_VIEW_COUNT];
    uint32_t batch_count;
    uint32_t q_len, kv_len; /* packed: all tokens */
    uint32_t kv_capacity;   /* the rows of K and V, of which kv_len are in use */
    uint32_t kv_room;       /* the most that kv_lens may hold, which may be more than kv_len */
    uint32_t page_count;
    uint32_t mask_key_stride;
    bool has_offset;
    int32_t offset;
} ak_attention_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_attention_design_complete(ak_attention_design *design);

/* For kernels on 16-bit matrix units: AK_ERROR_UNSUPPORTED unless Q is f16 or bf16, and K and V
 * are of its type or quantised. */
ak_status ak_attention_check_matrix_types(const ak_attention_desc *desc);

/* Whether any call can have more queries than the decoding programs take. */
bool ak_attention_has_prefill(const ak_attention_desc *desc);

/* Whether the kernel's scores are bare dot products, with the scale left for the exponent. */
bool ak_attention_has_raw_scores(const ak_attention_desc *desc);

/* Whether rows of Q, K, V and the output are made of whole 16-byte chunks. */
bool ak_attention_has_whole_chunks(const ak_attention_desc *desc);

/* Adds the defines of a kernel that sees keys, or of one that only finishes rows. */
void ak_attention_define(const ak_attention_desc *desc, bool is_decoding, ak_program_spec *spec);
void ak_attention_define_rows(const ak_attention_desc *desc, ak_program_spec *spec);

/* Sets `max_group_keys`, the most that a group may stream in one dispatch, given its number of
 * matrix products. AK_ERROR_UNSUPPORTED when the driver would end even the shortest loop. */
ak_status ak_attention_bound_group(const ak_target *target, const ak_attention_desc *desc,
                                   bool on_matrix_units, uint32_t product_count,
                                   ak_attention_tiling *tiling);

/* How many groups keep the whole device busy. */
uint32_t ak_attention_filling_groups(const ak_target *target, const ak_attention_tiling *tiling);

/* The arguments of a call, without those of its tiling. */
attention_args ak_attention_describe_call(const ak_attention_desc *desc,
                                          const ak_attention_call *call);

/* The most keys that one sequence of the call can have. */
uint32_t ak_attention_most_keys(const ak_attention_desc *desc, const ak_attention_call *call);

/* The `fault_view` of the call's launches. */
uint32_t ak_attention_fault_view(const ak_attention_desc *desc, const ak_attention_call *call);

/* Sets `row_tile_count` for sequences of `row_count` rows, or packed ones of that many in all, and
 * counts the tiles of `head_count` heads. */
ak_status ak_attention_count_tiles(attention_args *args, uint32_t row_count, uint32_t head_count,
                                   uint32_t slice_count, uint64_t *tile_count);

/* The most keys that one tile can see, given `kv_len` in all. */
uint32_t ak_attention_visible_keys(const ak_attention_desc *desc, uint32_t tile_rows,
                                   uint32_t kv_len);

/* How many ways a call's keys are split: so as to be fast at `kv_len`, and right up to `most_keys`.
 * It never falls as those rise or `tile_count` falls. */
uint32_t ak_attention_split_count(const ak_attention_design *design, ak_attention_phase phase,
                                  uint32_t kv_len, uint32_t most_keys, uint64_t tile_count);

ak_status ak_attention_schedule(const ak_attention_design *design, const ak_attention_call *call,
                                const ak_launch_sink *sink);

extern const ak_variant ak_attention_matrix_variant, ak_attention_wmma_variant,
    ak_attention_cpu_variant, ak_attention_portable_variant, ak_attention_wmma_emulated_variant;
extern const ak_candidate_row ak_attention_candidates[];

#endif
