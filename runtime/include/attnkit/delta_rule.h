/* The gated delta rule and its kin, with a state that is carried from call to call. */
#ifndef ATTNKIT_DELTA_RULE_H
#define ATTNKIT_DELTA_RULE_H

#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AK_DELTA_RULE_MAX_HEAD_SIZE 256

enum {
    AK_DELTA_RULE_BETA = 1 << 0, /* calls bring `beta`; without it there is no delta term */
    AK_DELTA_RULE_CHANNEL_GATES = 1 << 1, /* `g` has a gate for each of a key's channels */
    AK_DELTA_RULE_NORMALIZE = 1 << 2,     /* q and k are first divided by sqrt(sum(x^2) + 1e-6) */
    AK_DELTA_RULE_TILED_HEADS = 1 << 3,   /* head h reads key head h % Hk, not h / (H / Hk) */
    AK_DELTA_RULE_TRANSPOSED_STATE = 1 << 4, /* every state is (Dv, Dk), not (Dk, Dv) */
    AK_DELTA_RULE_PACKED = 1 << 5,   /* sequences lie end to end; calls bring `cu_seqlens` */
    AK_DELTA_RULE_SCALE_SET = 1 << 6 /* `scale` is meant even if it is 0 */
};

/* What a plan fixes. docs/operations.md defines the result. There is no gradient. */
typedef struct ak_delta_rule_desc {
    uint32_t struct_size;
    uint32_t flags;           /* AK_DELTA_RULE_* */
    uint32_t dtype;           /* of q, k, v and out: f32, f16 or bf16 */
    uint32_t head_count;      /* H */
    uint32_t key_head_count;  /* Hk, which divides H; default: H */
    uint32_t head_size;       /* Dk: 1 to AK_DELTA_RULE_MAX_HEAD_SIZE */
    uint32_t value_head_size; /* Dv, likewise; default: Dk */
    uint32_t max_batch;       /* sequences in one call; default: 1 */
    /* Tokens in one call, of all its sequences if they are packed: 1 to AK_MAX_LENGTH. The
     * workspace stops growing after some thousands. */
    uint32_t max_length;
    float scale; /* default: 1 / sqrt(Dk) */
} ak_delta_rule_desc;

/* One call, on the next T tokens of B sequences. Packed, each (B, H, T, D) is (T, H, D).
 *
 * Outputs must not overlap inputs or each other, but `final_state` may be the very same view as
 * `state`. */
typedef struct ak_delta_rule_args {
    uint32_t struct_size;
    uint32_t flags;         /* none is defined */
    const ak_tensor *q;     /* (B, Hk, T, Dk) */
    const ak_tensor *k;     /* (B, Hk, T, Dk) */
    const ak_tensor *v;     /* (B, H, T, Dv) */
    const ak_tensor *g;     /* f32 (B, H, T, 1) or (B, H, T, Dk): the gate's logarithm, at most 0 */
    const ak_tensor *beta;  /* f32 (B, H, T, 1); the last axis leaves the others' strides free */
    const ak_tensor *out;   /* as `v` */
    const ak_tensor *state; /* f32 (B, H, Dk, Dv), before the first token; default: zeros */
    const ak_tensor *final_state; /* optional output: the same after the last token */
    /* Optional output, f32 (N * B, H, Dk, Dv). Entry n * B + b is the state of sequence b without
     * its last n tokens. It is left as it was if the sequence has no more than n. */
    const ak_tensor *history;
    const ak_tensor *cu_seqlens; /* i32 (B + 1): each packed sequence's first token, then the end */
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
} ak_delta_rule_args;

AK_API ak_status ak_delta_rule_plan(ak_device *device, const ak_delta_rule_desc *desc,
                                    const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_delta_rule_run(ak_stream *stream, const ak_plan *plan,
                                   const ak_delta_rule_args *args);

#ifdef __cplusplus
}
#endif

#endif
