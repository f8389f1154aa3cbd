/* Causal self-attention over 32 tokens, of which token j holds the value j in its first channel. */
#include <attnkit/attnkit.h>
#include <stdio.h>

/* clang-format off */
#define CHECK(call) if ((call) != AK_OK) return fprintf(stderr, "%s\n", ak_last_error()), 1

int main(void)
{
    static float data[4][32][64]; /* Q, K, V and the output */
    for (int j = 0; j < 32; j++) data[2][j][0] = (float)j;
    ak_context *context; ak_device *device; ak_buffer *buffer; ak_stream *stream; ak_plan *plan;
    CHECK(ak_context_create(&(ak_context_params){sizeof(ak_context_params), .flags = AK_CONTEXT_ALLOW_SOFTWARE}, &context));
    CHECK(ak_device_open(context, "auto", &device));
    CHECK(ak_stream_create(device, NULL, &stream));
    CHECK(ak_buffer_create(device, &(ak_buffer_params){sizeof(ak_buffer_params), .size_bytes = sizeof data, .data = data}, &buffer));
    ak_attention_desc desc = {sizeof desc, AK_ATTENTION_CAUSAL, AK_F32, .head_count = 1, .head_size = 64,
                              .min_q_len = 32, .max_q_len = 32, .max_kv_len = 32};
    CHECK(ak_attention_plan(device, &desc, NULL, &plan));
    ak_tensor t[4];
    for (int i = 0; i < 4; i++) t[i] = (ak_tensor){sizeof t[i], AK_F32, buffer, i * sizeof data[0], 4, .sizes = {1, 1, 32, 64}};
    CHECK(ak_attention_run(stream, plan, &(ak_attention_args){sizeof(ak_attention_args), .q = &t[0], .k = &t[1], .v = &t[2], .out = &t[3]}));
    CHECK(ak_stream_finish(stream));
    CHECK(ak_buffer_read(buffer, 0, data, sizeof data));
    printf("the last token attends to a mean of %.2f\n", data[3][31][0]);
    ak_plan_destroy(plan); ak_buffer_destroy(buffer); ak_stream_destroy(stream); ak_device_close(device); ak_context_destroy(context);
    return 0;
}
/* clang-format on */
