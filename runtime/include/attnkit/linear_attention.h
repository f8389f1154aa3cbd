/* Causal linear attention, with its state carried from call to call. */
#ifndef ATTNKIT_LINEAR_ATTENTION_H
#define ATTNKIT_LINEAR_ATTENTION_H

#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    AK_LINEAR_ATTENTION_GRADIENTS = 1 << 0 /* calls may bring `dout`; the workspace is larger */
};

/* What a plan fixes. docs/operations.md defines the result. */
typedef struct ak_linear_attention_desc {
    uint32_t struct_size;
    uint32_t flags; /* AK_LINEAR_ATTENTION_* */
    uint32_t dtype; /* f32, f16 or bf16; states are always f32 */
    uint32_t head_count;
    uint32_t head_size;       /* of Q and K: 1 to AK_MAX_HEAD_SIZE */
    uint32_t value_head_size; /* of V and the output; default: `head_size` */
    uint32_t max_batch;       /* default: 1 */
    uint32_t max_length;      /* of one call: 1 to AK_MAX_LENGTH */
    float shift;              /* added to Q and K before the feature map */
} ak_linear_attention_desc;

/* One call, on the next S tokens of B sequences. With `dout` it also gives the gradients, for which
 * it needs nothing from an earlier call. Outputs must not overlap inputs or each other, but a state
 * or its gradient may be updated in place, by giving the very same view. */
typedef struct ak_linear_attention_args {
    uint32_t struct_size;
    uint32_t flags;               /* none is defined */
    const ak_tensor *q;           /* (B, H, S, Dk) */
    const ak_tensor *k;           /* (B, H, S, Dk) */
    const ak_tensor *v;           /* (B, H, S, Dv) */
    const ak_tensor *out;         /* as `v`; optional with `dout` */
    const ak_tensor *state;       /* f32 (B, H, Dk, Dv), before the first token; default: zeros */
    const ak_tensor *norm;        /* f32 (B, H, Dk); likewise */
    const ak_tensor *final_state; /* optional outputs: the same after the last token */
    const ak_tensor *final_norm;
    const ak_tensor *dout; /* optional, as `v`; the rest go only with it */
    const ak_tensor *dq;   /* required outputs, which are overwritten */
    const ak_tensor *dk;
    const ak_tensor *dv;
    const ak_tensor *dfinal_state; /* the `dstate` of the tokens that follow; default: zeros */
    const ak_tensor *dfinal_norm;
    const ak_tensor *dstate; /* optional outputs: the gradients of `state` and `norm` */
    const ak_tensor *dnorm;
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
} ak_linear_attention_args;

AK_API ak_status ak_linear_attention_plan(ak_device *device, const ak_linear_attention_desc *desc,
                                          const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_linear_attention_run(ak_stream *stream, const ak_plan *plan,
                                         const ak_linear_attention_args *args);

#ifdef __cplusplus
}
#endif

#endif
