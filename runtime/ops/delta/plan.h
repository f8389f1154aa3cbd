/* Plans the gated delta rule. */
#ifndef AK_OPS_DELTA_PLAN_H
#define AK_OPS_DELTA_PLAN_H

#include <attnkit/delta_rule.h>

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/delta/kernels/delta_args.h"

/* The tensors of a call are the first views, and the workspace stands in the next one's place. */
enum {
    AK_DELTA_WORKSPACE = DELTA_CARRY,
    AK_DELTA_TENSOR_COUNT
};

/* Every design has the first. */
enum {
    AK_DELTA_SCAN,
    AK_DELTA_STEP,
    AK_DELTA_PREPARE,
    AK_DELTA_SWEEP,
    AK_DELTA_KERNEL_COUNT
};

typedef struct ak_delta_design {
    ak_design base;
    ak_delta_rule_desc desc;                  /* checked, with every default filled in */
    uint32_t programs[AK_DELTA_KERNEL_COUNT]; /* each kernel's index */
    uint32_t columns[AK_DELTA_KERNEL_COUNT];  /* of V, that one of its groups takes */
    uint32_t scan_window;                     /* the most tokens of one launch */
    uint32_t chunk_tokens;                    /* 0: every call is scanned */
    uint32_t short_tokens;  /* a call with no more than this for each sequence is scanned too */
    uint32_t window_chunks; /* the most of one head in one launch */
    uint32_t flight_chunks; /* what a window should have, over all heads */
    uint32_t record_bytes;
    bool on_matrix_units;
    bool has_step;
} ak_delta_design;

typedef struct ak_delta_call {
    ak_operand operands[AK_DELTA_TENSOR_COUNT];
    uint32_t batch, length, history_count;
    bool skips_rescue; /* which would hide a faulty sweep from the self-test */
} ak_delta_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_delta_design_complete(ak_design *base);

/* Enough for any call that the design allows. */
uint64_t ak_delta_workspace_bytes(const ak_delta_design *design);

ak_status ak_delta_schedule(const ak_delta_design *design, const ak_delta_call *call,
                            const ak_launch_sink *sink);

ak_status ak_delta_self_test(const ak_plan *plan, uint32_t program_index);

extern const ak_variant ak_delta_matrix_variant, ak_delta_wmma_variant, ak_delta_subgroup_variant,
    ak_delta_portable_variant, ak_delta_wmma_emulated_variant;
extern const ak_candidate_row ak_delta_candidates[];

#endif
