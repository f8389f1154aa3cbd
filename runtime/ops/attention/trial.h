/* The small causal problem that attention's self-tests run on a plan's own programs. They catch a
 * wrong matrix layout or a miscompiled kernel; `attnkit check` does the rest. */
#ifndef AK_OPS_ATTENTION_TRIAL_H
#define AK_OPS_ATTENTION_TRIAL_H

#include "ops/attention/plan.h"
#include "ops/common/trial.h"

enum {
    AK_TRIAL_KEYS = 83, /* at least; the queries' diagonal crosses the last of them */
    AK_TRIAL_MAX_KEYS = AK_TRIAL_KEYS + 512,
    AK_TRIAL_MAX_QUERIES = 37
};

/* One head. Q, K, V and dO hold ak_trial_stored_value with their view as the seed. */
typedef struct ak_attention_trial {
    ak_attention_desc desc;
    ak_attention_call call; /* without buffers */
    uint32_t placed_views;
    uint8_t *memory; /* for the caller to free */
    size_t size_bytes;
} ak_attention_trial;

/* Keeps what `desc` compiles into a program, and shrinks the rest. Only backward has a workspace.
 */
ak_status ak_attention_trial_create(const ak_attention_desc *desc, uint32_t q_len, uint32_t kv_len,
                                    uint32_t workspace_bytes, ak_attention_trial *trial);

uint8_t *ak_attention_trial_row(const ak_attention_trial *trial, uint32_t view, uint32_t row);
ak_attention_call ak_attention_trial_call(const ak_attention_trial *trial, ak_buffer *buffer);

/* One query, worked out on the host. Keys that it does not see have weight 0. */
typedef struct ak_trial_query {
    double weights[AK_TRIAL_MAX_KEYS];
    double cap_slopes[AK_TRIAL_MAX_KEYS]; /* the softcap's derivative */
    double maximum, sum;
} ak_trial_query;

void ak_attention_trial_query(const ak_attention_trial *trial, uint32_t query,
                              ak_trial_query *result);

/* The relative error of a weight and an output that are each rounded once, even by truncation. */
double ak_attention_trial_error(const ak_attention_trial *trial);

#endif
