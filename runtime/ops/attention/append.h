/* Plans appending to a KV cache. */
#ifndef AK_OPS_ATTENTION_APPEND_H
#define AK_OPS_ATTENTION_APPEND_H

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/attention/kernels/kv_append_args.h"

typedef struct ak_kv_append_design {
    ak_design base;
    ak_kv_append_desc desc; /* checked, with every default filled in */
} ak_kv_append_design;

/* A checked call. */
typedef struct ak_kv_append_call {
    ak_operand operands[APPEND_VIEW_COUNT];
    uint32_t batch, head_count, token_count;
    uint32_t head_size, value_head_size; /* the second is 0 without values */
    uint32_t capacity;                   /* of one sequence: at most AK_MAX_LENGTH */
    uint32_t page_size, page_count;      /* 0 when not paged */
    int32_t position;
} ak_kv_append_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_kv_append_design_complete(ak_design *base);

ak_status ak_kv_append_schedule(const ak_kv_append_design *design, const ak_kv_append_call *call,
                                const ak_launch_sink *sink);

extern const ak_variant ak_kv_append_portable_variant;

#endif
