/* One attention layer of a chat model: a prompt, then one token at a time, with a q8_0 cache.
 * Everything is planned and allocated before the loop. The argument, if any, selects the device. */
#include "example.h"

enum {
    HEADS = 8,
    KV_HEADS = 2,
    CAPACITY = 256,
    PROMPT_TOKENS = 40,
    NEW_TOKENS = 60,
    /* A token as a fused projection leaves it: the heads of Q, then of K, then of V. */
    TOKEN_ELEMENTS = (HEADS + 2 * KV_HEADS) * HEAD_SIZE
};

typedef struct layer {
    ak_stream *stream;
    ak_plan *append, *attention;
    ak_buffer *qkv, *out, *workspace;
    ak_tensor k_cache, v_cache;
    uint32_t length;
} layer;

static ak_buffer *create_buffer(ak_device *device, uint64_t size_bytes)
{
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = size_bytes};
    ak_buffer *buffer = NULL;
    check(ak_buffer_create(device, &params, &buffer));
    return buffer;
}

/* What lies past the length is never used, so a cache need not be cleared. */
static ak_tensor create_cache(ak_device *device)
{
    const uint64_t size_bytes = ak_dtype_bytes(AK_Q8_0, (uint64_t)KV_HEADS * CAPACITY * HEAD_SIZE);
    return (ak_tensor){.struct_size = sizeof(ak_tensor),
                       .dtype = AK_Q8_0,
                       .buffer = create_buffer(device, size_bytes),
                       .rank = 4,
                       .sizes = {1, KV_HEADS, CAPACITY, HEAD_SIZE}};
}

static layer create_layer(ak_device *device)
{
    layer made = {.k_cache = create_cache(device), .v_cache = create_cache(device)};
    ak_kv_append_desc append = {
        .struct_size = sizeof append, .dtype = AK_F32, .k_dtype = AK_Q8_0, .v_dtype = AK_Q8_0};
    check(ak_kv_append_plan(device, &append, NULL, &made.append));
    /* One plan serves the prompt and the single tokens. */
    ak_attention_desc attention = {.struct_size = sizeof attention,
                                   .flags = AK_ATTENTION_CAUSAL,
                                   .dtype = AK_F32,
                                   .k_dtype = AK_Q8_0,
                                   .v_dtype = AK_Q8_0,
                                   .head_count = HEADS,
                                   .kv_head_count = KV_HEADS,
                                   .head_size = HEAD_SIZE,
                                   .max_q_len = PROMPT_TOKENS,
                                   .max_kv_len = CAPACITY};
    check(ak_attention_plan(device, &attention, NULL, &made.attention));
    ak_plan_info info = {.struct_size = sizeof info};
    check(ak_plan_get_info(made.attention, &info));
    made.workspace = create_buffer(device, info.workspace_bytes);
    made.qkv = create_buffer(device, sizeof(float[PROMPT_TOKENS][TOKEN_ELEMENTS]));
    made.out = create_buffer(device, sizeof(float[PROMPT_TOKENS][HEADS][HEAD_SIZE]));
    check(ak_stream_create(device, NULL, &made.stream));
    return made;
}

static void destroy_layer(layer *old)
{
    ak_stream_destroy(old->stream);
    ak_plan_destroy(old->append);
    ak_plan_destroy(old->attention);
    ak_buffer *buffers[] = {old->qkv, old->out, old->workspace, old->k_cache.buffer,
                            old->v_cache.buffer};
    for (size_t i = 0; i < sizeof buffers / sizeof buffers[0]; i++)
        ak_buffer_destroy(buffers[i]);
}

/* Some heads of tokens that lie `token_stride` elements apart, as (B, H, S, D). */
static ak_tensor view_heads(ak_buffer *buffer, int64_t token_stride, int first_head, int head_count,
                            uint32_t tokens)
{
    return (ak_tensor){.struct_size = sizeof(ak_tensor),
                       .dtype = AK_F32,
                       .buffer = buffer,
                       .offset_bytes = sizeof(float) * first_head * HEAD_SIZE,
                       .rank = 4,
                       .sizes = {1, head_count, tokens, HEAD_SIZE},
                       .strides = {0, HEAD_SIZE, token_stride, 1}};
}

/* Stands in for the model: Q and K are zero, and token j's values are all j / 100. */
static void project(layer *self, uint32_t tokens)
{
    static float qkv[PROMPT_TOKENS][TOKEN_ELEMENTS];
    for (uint32_t token = 0; token < tokens; token++)
        for (int i = (HEADS + KV_HEADS) * HEAD_SIZE; i < TOKEN_ELEMENTS; i++)
            qkv[token][i] = (float)(self->length + token) / 100;
    check(ak_buffer_write(self->qkv, 0, qkv, tokens * sizeof qkv[0]));
}

static void attend(layer *self, uint32_t tokens)
{
    ak_tensor q = view_heads(self->qkv, TOKEN_ELEMENTS, 0, HEADS, tokens);
    ak_tensor k = view_heads(self->qkv, TOKEN_ELEMENTS, HEADS, KV_HEADS, tokens);
    ak_tensor v = view_heads(self->qkv, TOKEN_ELEMENTS, HEADS + KV_HEADS, KV_HEADS, tokens);
    ak_tensor out = view_heads(self->out, (int64_t)HEADS * HEAD_SIZE, 0, HEADS, tokens);
    ak_kv_append_args append = {.struct_size = sizeof append,
                                .k = &k,
                                .v = &v,
                                .k_cache = &self->k_cache,
                                .v_cache = &self->v_cache,
                                .position = self->length};
    check(ak_kv_append_run(self->stream, self->append, &append));
    self->length += tokens;
    ak_attention_args attention = {.struct_size = sizeof attention,
                                   .q = &q,
                                   .k = &self->k_cache,
                                   .v = &self->v_cache,
                                   .out = &out,
                                   .kv_len = self->length,
                                   .workspace = self->workspace};
    check(ak_attention_run(self->stream, self->attention, &attention));
    check(ak_stream_finish(self->stream));
}

int main(int argc, char **argv)
{
    ak_context *context = create_context();
    ak_device *device = NULL;
    check(ak_device_open(context, argc > 1 ? argv[1] : "auto", &device));
    layer self = create_layer(device);

    for (int step = 0; step <= NEW_TOKENS; step++) {
        const uint32_t tokens = step == 0 ? PROMPT_TOKENS : 1;
        project(&self, tokens);
        attend(&self, tokens);
    }
    float mean = 0;
    check(ak_buffer_read(self.out, 0, &mean, sizeof mean));
    printf("token %u attends to a mean of %.3f\n", self.length, mean);

    destroy_layer(&self);
    ak_device_close(device);
    ak_context_destroy(context);
    return 0;
}
