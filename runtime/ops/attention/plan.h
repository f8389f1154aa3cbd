/* Plans attention: tiles and programs for a problem, then launches for each call. */
#ifndef AK_OPS_ATTENTION_PLAN_H
#define AK_OPS_ATTENTION_PLAN_H

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/attention/kernels/attention_args.h"

enum {
    AK_MAX_SPLITS = 1024,
    AK_SURVEY_BYTES = 1 << 20, /* a call that needs more goes without a survey of its mask */
    AK_DISPATCH_NS = 6000      /* what one more costs, at the profiles' cautious speeds */
};

/* A tile's rows are queries times the heads that share a KV head. There are two sizes. */
typedef enum ak_attention_phase {
    AK_PREFILL, /* many rows */
    AK_DECODE,  /* few rows, which wait for memory */
    AK_PHASE_COUNT
} ak_attention_phase;

/* How one program shares out the work. */
typedef struct ak_attention_tiling {
    uint32_t rows; /* 0 when the plan has no program for the phase */
    uint32_t step_keys;
    uint32_t step_iterations; /* at most this many loop iterations in one thread for each step */
    uint32_t groups_per_unit; /* that a compute unit runs at once */
    uint32_t max_group_keys;
    uint32_t program_index;
    bool waits_for_loads; /* so that a tile gains nothing from finding its keys in the cache */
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
    bool goes_head_by_head; /* as suits a driver that gives each core a run of groups */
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
    uint32_t mask_batches, mask_heads; /* after which a tiled mask repeats, or 0 */
    bool has_offset;
    bool is_surveyed; /* if the mask merits a survey, the workspace holds it already */
    int32_t offset;
    uint64_t seed;
    ak_operand dmask;
    uint32_t dmask_sizes[AK_MAX_RANK];
} ak_attention_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_attention_design_complete(ak_attention_design *design);

uint32_t ak_attention_group_size(const ak_attention_desc *desc);

/* Gives a step the finished arguments. */
void ak_attention_set_args(ak_launch *launch, attention_args args, const ak_attention_call *call,
                           uint32_t view_count);

/* Whether tunings for decoding are the ones that matter. */
bool ak_attention_only_decodes(const ak_attention_desc *desc);

/* The size of tile for sequences of this many queries. */
ak_attention_phase ak_attention_phase_of(const ak_attention_design *design, uint32_t q_len);

/* Whether attention that takes this long, when the mask hides nothing, gains from a survey. */
bool ak_attention_merits_survey(const ak_attention_design *design,
                                const ak_attention_tiling *tiling, double tile_count, double keys);

/* Whether the kernel's scores are bare dot products, with the scale left for the exponent. */
bool ak_attention_has_raw_scores(const ak_attention_desc *desc);

/* Whether rows of Q, K, V and the output are made of whole 16-byte chunks. */
bool ak_attention_has_whole_chunks(const ak_attention_desc *desc);

/* Adds the defines of a kernel that sees keys, or of one that only finishes rows. */
void ak_attention_define(const ak_attention_desc *desc, ak_program_spec *spec);
void ak_attention_define_rows(const ak_attention_desc *desc, ak_program_spec *spec);

/* Sets `max_group_keys`, the most that a group may stream in one dispatch, given its number of
 * matrix products. AK_ERROR_UNSUPPORTED when the driver would end even the shortest loop. */
ak_status ak_attention_bound_group(const ak_target *target, const ak_attention_desc *desc,
                                   bool on_matrix_units, uint32_t product_count,
                                   ak_attention_tiling *tiling);

/* The `shape` of the portable variant's kernel for short calls. */
ak_status ak_attention_shape_direct(const ak_attention_design *design, uint32_t threads,
                                    ak_attention_tiling *tiling, ak_program_spec *spec);

/* Whether a call is over so soon, and leaves so much of the device idle, that the much smaller
 * tiles of decoding serve it best. */
bool ak_attention_is_brief(const ak_attention_design *design, uint32_t batch_count, uint32_t q_len,
                           uint32_t kv_len);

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
                                   uint64_t *tile_count);

/* The most keys that one tile can see, given `kv_len` in all. */
uint32_t ak_attention_visible_keys(const ak_attention_desc *desc, uint32_t tile_rows,
                                   uint32_t kv_len);

/* The device's time for one key of one tile, when that many tiles find it in cache. */
double ak_attention_key_ns(const ak_attention_design *design, const ak_attention_tiling *tiling,
                           double sharing_tiles);

/* A call's work, as far as the host knows it. */
typedef struct ak_attention_load {
    uint64_t tile_count;
    uint64_t busy_tiles; /* among packed sequences, some have no rows */
    uint32_t rows;       /* the most in one */
    double sharing_tiles;
    double longest_keys, mean_keys; /* that a tile is expected to see */
    uint32_t most_keys;             /* that a sequence may turn out to have */
} ak_attention_load;

typedef struct ak_key_cut {
    uint64_t whole_tiles; /* the first; the others are split */
    uint32_t split_count;
    uint64_t last_tiles; /* are split further, in a launch of their own */
    uint32_t last_split_count;
} ak_key_cut;

ak_key_cut ak_attention_cut_keys(const ak_attention_design *design,
                                 const ak_attention_tiling *tiling, const ak_attention_load *load);

/* The workspace for any call's splits. It does not grow with the batch or the queries: a call that
 * must split more tiles uses it again and again. */
uint64_t ak_attention_partial_bytes(const ak_attention_design *design,
                                    const ak_attention_tiling *tiling);

ak_status ak_attention_schedule(const ak_attention_design *design, const ak_attention_call *call,
                                const ak_launch_sink *sink);

extern const ak_variant ak_attention_matrix_variant, ak_attention_wmma_variant,
    ak_attention_cpu_variant, ak_attention_portable_variant, ak_attention_wmma_emulated_variant;
extern const ak_candidate_row ak_attention_candidates[];

#endif
