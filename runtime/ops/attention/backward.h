/* Plans attention's backward pass: one pass for each query's terms, then up to three for the
 * gradients. ops/attention/kernels/backward_tile.h has the products. */
#ifndef AK_OPS_ATTENTION_BACKWARD_H
#define AK_OPS_ATTENTION_BACKWARD_H

#include "ops/attention/plan.h"

typedef enum ak_gradient {
    AK_GRADIENT_Q,
    AK_GRADIENT_K, /* may give dV too */
    AK_GRADIENT_V,
    AK_GRADIENT_COUNT
} ak_gradient;

enum {
    AK_MOST_KEY_PARTIAL_BYTES = 48 << 20,
    AK_SLAB_ALIGNMENT = 128
};

typedef struct ak_backward_design {
    ak_design base;
    ak_attention_desc desc; /* as in ak_attention_design */
    /* Here a tiling's keys are the streamed rows, which for dK and dV are queries. */
    ak_attention_tiling tilings[AK_GRADIENT_COUNT];
    ak_attention_tiling mask_tiling; /* of its gradient, if the plan has that */
    ak_attention_tiling slab_tiling; /* of dQ from a slab of dS, likewise */
    uint32_t slab_columns;           /* in the plan's largest call; see ak_slabs */
    uint32_t terms_program_index;
    uint32_t merge_program_index;
    uint64_t terms_bytes;   /* the workspace starts with these; totals in waiting follow, */
    uint64_t partial_bytes; /* or these, of split tiles */
    uint64_t slab_bytes;    /* and then these */
} ak_backward_design;

/* What a backward variant's `kernel` points to. */
typedef struct ak_backward_kernel {
    const char *name;
    const char *file;
    bool on_matrix_units;
    /* With this, dK and dV have a pass each, and a group's steps can be spread over several
     * dispatches. Without it they share one, whose steps can be split among groups. */
    bool can_pause;
    bool goes_head_by_head; /* as in ak_attention_kernel */
    bool takes_whole_heads; /* see backward_heads.c */
    /* As in ak_attention_kernel. */
    ak_status (*shape)(ak_backward_design *design, ak_gradient gradient,
                       ak_attention_tiling *tiling, ak_program_spec *spec);
    /* Likewise for the mask's gradient, if the variant has a kernel for that. It sets the file. */
    ak_status (*shape_mask)(ak_backward_design *design, ak_attention_tiling *tiling,
                            ak_program_spec *spec);
    /* Optional, after `shape`: sizes a slab of dS, and adds the program that reads it. */
    ak_status (*add_slab)(ak_backward_design *design);
} ak_backward_kernel;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_backward_design_complete(ak_backward_design *design);

/* How many groups share the queries of each of a call's `tile_count` tiles of keys. Its
 * `columns` are the KV heads of every sequence. Packed sequences give the lengths of them all. */
uint32_t ak_backward_split_count(const ak_backward_design *design, uint64_t columns, uint32_t q_len,
                                 uint32_t kv_len, uint64_t tile_count);

/* The room that the plan's largest call wants for that, up to a limit. */
uint64_t ak_backward_partial_bytes(const ak_backward_design *design);

/* How a call keeps dS. kernels/backward_slab.h has the meanings. */
typedef struct ak_slabs {
    uint32_t columns; /* in one slab; 0 when the call keeps no dS */
    uint32_t level_strips, strip_queries, strip_loss;
    uint64_t head_bytes;
    double slowdown; /* against one slab for all columns, by a model */
} ak_slabs;

ak_slabs ak_backward_cut_slabs(const ak_backward_design *design, const attention_args *args);

/* Gives the design the slab that its largest call wants, if one of at most `most_bytes` pays. */
void ak_backward_size_slab(ak_backward_design *design, uint64_t most_bytes);

/* The mask's gradient, which is a pass of its own in every variant. `args` and `call` are as the
 * other passes have them. A NULL sink only asks whether the call can be served. */
ak_status ak_backward_add_mask_gradient(ak_backward_design *design);
ak_status ak_backward_schedule_mask_gradient(const ak_backward_design *design, attention_args args,
                                             ak_attention_call call, const ak_launch_sink *sink);

/* One pass for all three gradients. `args` and `call` are as above. */
bool ak_backward_suits_whole_heads(const ak_backward_design *design, const ak_attention_call *call);
ak_status ak_backward_schedule_whole_heads(const ak_backward_design *design, attention_args args,
                                           const ak_attention_call *call,
                                           const ak_launch_sink *sink);

ak_status ak_backward_schedule(const ak_backward_design *design, const ak_attention_call *call,
                               const ak_launch_sink *sink);

extern const ak_variant ak_backward_matrix_variant, ak_backward_wmma_variant,
    ak_backward_cpu_variant, ak_backward_portable_variant, ak_backward_wmma_emulated_variant;
extern const ak_candidate_row ak_backward_candidates[];

#endif
