/* Cross-entropy and sampling, from logits or from what makes them. */
#ifndef ATTNKIT_LOGITS_H
#define ATTNKIT_LOGITS_H

#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AK_MAX_HIDDEN_SIZE (1 << 16)
#define AK_IGNORED_TARGET (-100)

enum {
    AK_LOGITS_GRADIENTS = 1 << 0 /* cross-entropy only: calls may ask for gradients */
};

/* Where N rows of V logits come from: the caller, or `hidden` times `weight` transposed, of which
 * only one chunk exists at a time. docs/operations.md defines the results. */
typedef struct ak_logits_desc {
    uint32_t struct_size;
    uint32_t flags;           /* AK_LOGITS_* */
    uint32_t dtype;           /* of the inputs and their gradients: f32, f16 or bf16 */
    uint32_t vocabulary_size; /* V: 1 to AK_MAX_LENGTH */
    uint32_t hidden_size;     /* D: up to AK_MAX_HIDDEN_SIZE; default: calls bring `logits` */
    uint32_t max_rows;        /* 1 to AK_MAX_LENGTH */
    uint32_t chunk_rows;      /* the most rows in a chunk; default: the planner's */
    uint32_t chunk_columns;   /* the most tokens in one, but at least 4; likewise */
} ak_logits_desc;

enum {
    AK_CROSS_ENTROPY_SCALE_SET = 1 << 16 /* a flag of ak_cross_entropy_args */
};

/* The targets live on the device, so a call cannot refuse one that is out of range. It makes the
 * loss and that row's gradient NaN, the stream reports AK_ERROR_OUT_OF_RANGE, and `report` names
 * the row. Gradients are optional, each on its own, and are overwritten. Outputs must not overlap
 * inputs or each other. */
typedef struct ak_cross_entropy_args {
    uint32_t struct_size;
    uint32_t flags;              /* AK_CROSS_ENTROPY_* */
    const ak_tensor *logits;     /* (N, V); or else both of the next */
    const ak_tensor *hidden;     /* (N, D) */
    const ak_tensor *weight;     /* (V, D) */
    const ak_tensor *targets;    /* i32 (N): 0 to V - 1, or AK_IGNORED_TARGET */
    const ak_tensor *loss;       /* f32 (1): the mean over the rows that count; 0 when none does */
    const ak_tensor *row_losses; /* optional, f32 (N); 0 for an ignored row */
    const ak_tensor *report;  /* optional, i32 (2): the rows that count; the first bad one or -1 */
    const ak_tensor *dlogits; /* may be the very same view as `logits` */
    const ak_tensor *dhidden;
    const ak_tensor *dweight;
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
    float gradient_scale; /* multiplies the gradients before they are rounded; default: 1 */
    uint32_t reserved;    /* 0 */
} ak_cross_entropy_args;

AK_API ak_status ak_cross_entropy_plan(ak_device *device, const ak_logits_desc *desc,
                                       const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_cross_entropy_run(ak_stream *stream, const ak_plan *plan,
                                      const ak_cross_entropy_args *args);

enum {
    AK_SAMPLE_TEMPERATURE_SET = 1 << 16 /* a flag of ak_sample_args */
};

/* Draws a token for each row from softmax(logits / temperature). The random numbers of row i depend
 * only on `seed` and `row_offset` + i, so advance one of them from call to call. A row with NaN, or
 * with only -inf, gets the token -1, and the stream reports AK_ERROR_OUT_OF_RANGE. */
typedef struct ak_sample_args {
    uint32_t struct_size;
    uint32_t flags;          /* AK_SAMPLE_* */
    const ak_tensor *logits; /* (N, V); or else both of the next */
    const ak_tensor *hidden; /* (N, D) */
    const ak_tensor *weight; /* (V, D) */
    const ak_tensor *tokens; /* output, i32 (N) */
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
    uint64_t seed;
    uint64_t row_offset;
    float temperature; /* positive; or 0 with its flag, which takes the first maximum */
    uint32_t reserved; /* 0 */
} ak_sample_args;

AK_API ak_status ak_sample_plan(ak_device *device, const ak_logits_desc *desc,
                                const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_sample_run(ak_stream *stream, const ak_plan *plan, const ak_sample_args *args);

#ifdef __cplusplus
}
#endif

#endif
