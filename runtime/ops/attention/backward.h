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

typedef struct ak_backward_design {
    ak_design base;
    ak_attention_desc desc; /* as in ak_attention_design */
    /* Here a tiling's keys are the streamed rows, which for dK and dV are queries. */
    ak_attention_tiling tilings[AK_GRADIENT_COUNT];
    bool keys_give_values;
    uint32_t terms_program_index;
    uint64_t terms_bytes; /* the workspace starts with these; totals in waiting follow */
} ak_backward_design;

/* What a backward variant's `kernel` points to. */
typedef struct ak_backward_kernel {
    const char *name;
    const char *file;
    bool on_matrix_units;
    bool can_pause; /* a group's steps can be spread over several dispatches */
    /* As in ak_attention_kernel. It may also set `keys_give_values`. */
    ak_status (*shape)(ak_backward_design *design, ak_gradient gradient,
                       ak_attention_tiling *tiling, ak_program_spec *spec);
} ak_backward_kernel;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_backward_design_complete(ak_backward_design *design);

ak_status ak_backward_schedule(const ak_backward_design *design, const ak_attention_call *call,
                               const ak_launch_sink *sink);

extern const ak_variant ak_backward_matrix_variant, ak_backward_portable_variant;

#endif
