/* What the longer examples share: error handling, and the first example's problem. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <attnkit/attnkit.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TOKENS = 32,
    HEAD_SIZE = 64
};

/* Q, K, V and the output, one after the other. */
typedef float example_data[4][TOKENS][HEAD_SIZE];

static inline void check(ak_status status)
{
    if (status != AK_OK) {
        fprintf(stderr, "%s: %s\n", ak_status_name(status), ak_last_error());
        exit(1);
    }
}

/* An application would leave software devices out. With them the examples run anywhere. */
static inline ak_context *create_context(void)
{
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    ak_context *context = NULL;
    check(ak_context_create(&params, &context));
    return context;
}

/* With Q and K zero, token i attends evenly to the values 0 to i. */
static inline void fill_values(example_data data)
{
    for (int token = 0; token < TOKENS; token++)
        data[2][token][0] = (float)token;
}

static inline ak_plan *plan_attention(ak_device *device)
{
    ak_attention_desc desc = {.struct_size = sizeof desc,
                              .flags = AK_ATTENTION_CAUSAL,
                              .dtype = AK_F32,
                              .head_count = 1,
                              .head_size = HEAD_SIZE,
                              .min_q_len = TOKENS,
                              .max_q_len = TOKENS,
                              .max_kv_len = TOKENS};
    ak_plan *plan = NULL;
    check(ak_attention_plan(device, &desc, NULL, &plan));
    return plan;
}

/* `buffer` holds an example_data. */
static inline ak_status record_attention(ak_stream *stream, const ak_plan *plan, ak_buffer *buffer)
{
    ak_tensor tensors[4];
    for (size_t i = 0; i < 4; i++)
        tensors[i] = (ak_tensor){.struct_size = sizeof(ak_tensor),
                                 .dtype = AK_F32,
                                 .buffer = buffer,
                                 .offset_bytes = i * sizeof(example_data) / 4,
                                 .rank = 4,
                                 .sizes = {1, 1, TOKENS, HEAD_SIZE}};
    ak_attention_args args = {.struct_size = sizeof args,
                              .q = &tensors[0],
                              .k = &tensors[1],
                              .v = &tensors[2],
                              .out = &tensors[3]};
    return ak_attention_run(stream, plan, &args);
}

static inline void print_result(example_data data)
{
    printf("the last token attends to a mean of %.2f\n", data[3][TOKENS - 1][0]);
}

#endif
