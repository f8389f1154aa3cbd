/* A decoding loop on each API: appending to a quantised cache and attending to it. */
#include <math.h>

#include "support/expect.h"

enum {
    STEP_COUNT = 300,
    HEADS = 4,
    HEAD_SIZE = 64,
    /* Where the tensors lie in one buffer. */
    ZEROS_AT = 0,
    VALUES_AT = sizeof(float[HEADS][HEAD_SIZE]),
    OUT_AT = VALUES_AT + sizeof(float[STEP_COUNT][HEAD_SIZE]),
    K_CACHE_AT = OUT_AT + sizeof(float[STEP_COUNT][HEADS][HEAD_SIZE]),
    CACHE_BYTES = STEP_COUNT * HEAD_SIZE / 32 * 34,
    V_CACHE_AT = K_CACHE_AT + CACHE_BYTES,
    TOTAL_BYTES = V_CACHE_AT + CACHE_BYTES
};

static struct loop {
    ak_context *context;
    ak_device *device;
    ak_buffer *buffer;
    ak_stream *stream;
    ak_plan *append;
    ak_tensor k, v, k_cache, v_cache;
    ak_kv_append_args args;
} loop;

static ak_tensor view(ak_dtype dtype, uint64_t offset_bytes, int64_t heads, int64_t length)
{
    return (ak_tensor){sizeof(ak_tensor), dtype, loop.buffer,
                       offset_bytes,      4,     .sizes = {1, heads, length, HEAD_SIZE}};
}

/* Q and K are zero, and token j's values are all j + 1. */
static int set_up(void **state)
{
    static float data[TOTAL_BYTES / sizeof(float)];
    for (int token = 0; token < STEP_COUNT; token++)
        for (int column = 0; column < HEAD_SIZE; column++)
            data[VALUES_AT / sizeof(float) + token * HEAD_SIZE + column] = (float)token + 1;
    const ak_context_params context = {sizeof context, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    const ak_buffer_params buffer = {sizeof buffer, .size_bytes = sizeof data, .data = data};
    const ak_kv_append_desc desc = {sizeof desc, 0, AK_F32, AK_Q8_0, AK_Q8_0};
    expect_ok(ak_context_create(&context, &loop.context));
    expect_ok(ak_device_open(loop.context, *state, &loop.device));
    expect_ok(ak_buffer_create(loop.device, &buffer, &loop.buffer));
    expect_ok(ak_stream_create(loop.device, NULL, &loop.stream));
    expect_ok(ak_kv_append_plan(loop.device, &desc, NULL, &loop.append));
    loop.k = view(AK_F32, ZEROS_AT, 1, 1);
    loop.v = view(AK_F32, VALUES_AT, 1, 1);
    loop.k_cache = view(AK_Q8_0, K_CACHE_AT, 1, STEP_COUNT);
    loop.v_cache = view(AK_Q8_0, V_CACHE_AT, 1, STEP_COUNT);
    loop.args = (ak_kv_append_args){sizeof loop.args, .k = &loop.k, .v = &loop.v,
                                    .k_cache = &loop.k_cache, .v_cache = &loop.v_cache};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ak_stream_destroy(loop.stream);
    ak_plan_destroy(loop.append);
    ak_buffer_destroy(loop.buffer);
    ak_device_close(loop.device);
    ak_context_destroy(loop.context);
    return 0;
}

static ak_status append(void)
{
    return ak_kv_append_run(loop.stream, loop.append, &loop.args);
}

/* Compilations, cache reads, programs and device allocations so far. */
static uint64_t count_setup_work(void)
{
    ak_device_stats stats = {.struct_size = sizeof stats};
    ak_cache_info cache = {.struct_size = sizeof cache};
    expect_ok(ak_device_get_stats(loop.device, &stats));
    expect_ok(ak_cache_get_info(loop.context, &cache));
    return cache.compiled + cache.hits + stats.program_count + stats.allocation_count;
}

static void take_step(const ak_plan *attention, ak_buffer *workspace, uint32_t step)
{
    const ak_tensor q = view(AK_F32, ZEROS_AT, HEADS, 1);
    const ak_tensor out = view(AK_F32, OUT_AT + step * sizeof(float[HEADS][HEAD_SIZE]), HEADS, 1);
    const ak_attention_args args = {sizeof args,        .q = &q,     .k = &loop.k_cache,
                                    .v = &loop.v_cache, .out = &out, .workspace = workspace,
                                    .kv_len = step + 1};
    loop.v.offset_bytes = VALUES_AT + step * sizeof(float[HEAD_SIZE]);
    loop.args.position = step;
    expect_ok(append());
    expect_ok(ak_attention_run(loop.stream, attention, &args));
}

static void growing_steps_compile_and_allocate_nothing(void **state)
{
    (void)state;
    const uint64_t before_planning = count_setup_work();
    const ak_attention_desc desc = {sizeof desc,
                                    AK_ATTENTION_CAUSAL,
                                    AK_F32,
                                    AK_Q8_0,
                                    AK_Q8_0,
                                    .head_count = HEADS,
                                    .kv_head_count = 1,
                                    .head_size = HEAD_SIZE,
                                    .max_q_len = 1,
                                    .max_kv_len = STEP_COUNT};
    ak_plan *attention = NULL;
    ak_buffer *workspace = NULL;
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(ak_attention_plan(loop.device, &desc, NULL, &attention));
    expect_ok(ak_plan_get_info(attention, &info));
    const ak_buffer_params params = {sizeof params, .size_bytes = info.workspace_bytes};
    expect_ok(ak_buffer_create(loop.device, &params, &workspace));
    const uint64_t before_steps = count_setup_work();
    assert_true(before_steps > before_planning);

    for (uint32_t step = 0; step < STEP_COUNT; step++)
        take_step(attention, workspace, step);
    expect_ok(ak_stream_finish(loop.stream));
    assert_int_equal(count_setup_work(), before_steps);

    /* The error is that of the f16 scales, at most 2^-11; a lost token would cost 1/300 or more. */
    static float out[STEP_COUNT][HEADS * HEAD_SIZE];
    expect_ok(ak_buffer_read(loop.buffer, OUT_AT, out, sizeof out));
    for (int step = 0; step < STEP_COUNT; step++)
        for (int column = 0; column < HEADS * HEAD_SIZE; column++)
            assert_true(fabs(out[step][column] / (step / 2.0 + 1) - 1) < 0x1p-10);
    ak_buffer_destroy(workspace);
    ak_plan_destroy(attention);
}

static uint64_t count_dispatches(const ak_plan *plan, const ak_attention_args *args)
{
    ak_stream_stats before = {.struct_size = sizeof before}, after = before;
    expect_ok(ak_stream_get_stats(loop.stream, &before));
    expect_ok(ak_attention_run(loop.stream, plan, args));
    expect_ok(ak_stream_finish(loop.stream));
    expect_ok(ak_stream_get_stats(loop.stream, &after));
    return after.dispatch_count - before.dispatch_count;
}

/* The mask shows one key, whose values are then the output. */
static void the_same_mask_is_surveyed_once(void **state)
{
    (void)state;
    enum {
        SHOWN_KEY = 200
    };
    const ak_attention_desc desc = {sizeof desc,           .dtype = AK_F32,
                                    .mask_dtype = AK_BOOL, .head_count = HEADS,
                                    .kv_head_count = 1,    .head_size = HEAD_SIZE,
                                    .max_q_len = 1,        .max_kv_len = STEP_COUNT};
    const ak_plan_options options = {sizeof options, .variant = "portable"};
    const uint8_t shown = 1;
    ak_plan *plan = NULL;
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(ak_buffer_write(loop.buffer, K_CACHE_AT + SHOWN_KEY, &shown, 1));
    expect_ok(ak_attention_plan(loop.device, &desc, &options, &plan));
    expect_ok(ak_plan_get_info(plan, &info));
    const ak_tensor q = view(AK_F32, ZEROS_AT, HEADS, 1),
                    kv = view(AK_F32, VALUES_AT, 1, STEP_COUNT);
    const ak_tensor mask = {sizeof mask, AK_BOOL, loop.buffer,
                            K_CACHE_AT,  1,       .sizes = {STEP_COUNT}};
    ak_tensor out = view(AK_F32, OUT_AT, HEADS, 1);
    ak_attention_args args = {sizeof args, .q = &q, .k = &kv, .v = &kv, .out = &out, .mask = &mask};
    const ak_buffer_params params = {sizeof params, .size_bytes = info.workspace_bytes};
    expect_ok(ak_buffer_create(loop.device, &params, &args.workspace));

    const uint64_t first = count_dispatches(plan, &args);
    args.flags = AK_ATTENTION_SAME_MASK;
    out.offset_bytes += sizeof(float[HEADS][HEAD_SIZE]);
    assert_int_equal(count_dispatches(plan, &args), first - 1);
    float outputs[2 * HEADS * HEAD_SIZE];
    expect_ok(ak_buffer_read(loop.buffer, OUT_AT, outputs, sizeof outputs));
    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++)
        assert_true(outputs[i] == SHOWN_KEY + 1);
    ak_buffer_destroy(args.workspace);
    ak_plan_destroy(plan);
}

static void blocks_have_ggmls_bytes(void **state)
{
    (void)state;
    /* The scale is 254 / 127 = 2, and halves round away from zero. The second block is zero. */
    const float keys[HEAD_SIZE] = {-254, 1, -1, 5, 0.9f, 127};
    const uint8_t expected[68] = {0x00, 0x40, 0x81, 1, 0xFF, 3, 0, 64};
    uint8_t stored[sizeof expected + 1];
    memset(stored, 0xEE, sizeof stored);
    expect_ok(ak_buffer_write(loop.buffer, ZEROS_AT, keys, sizeof keys));
    expect_ok(ak_buffer_write(loop.buffer, K_CACHE_AT, stored, sizeof stored));
    loop.args.v = loop.args.v_cache = NULL;
    expect_ok(append());
    expect_ok(ak_stream_finish(loop.stream));
    expect_ok(ak_buffer_read(loop.buffer, K_CACHE_AT, stored, sizeof stored));
    assert_memory_equal(stored, expected, sizeof expected);
    assert_int_equal(stored[sizeof expected], 0xEE);
}

static void a_bad_append_is_refused(void **state)
{
    (void)state;
    loop.args.position = STEP_COUNT;
    expect_error(append(), AK_ERROR_INVALID, "room for only 300");
    loop.args.position = -1;
    expect_error(append(), AK_ERROR_INVALID, "position is -1");
    loop.args.position = 0;
    loop.k.sizes[3] = 32;
    expect_error(append(), AK_ERROR_INVALID, "k_cache has head size 64");
    loop.k.sizes[3] = HEAD_SIZE;
    loop.v_cache.offset_bytes = K_CACHE_AT + 34;
    expect_error(append(), AK_ERROR_INVALID, "overlaps v_cache");
    loop.v_cache.dtype = AK_Q4_0;
    expect_error(append(), AK_ERROR_INVALID, "v_cache has type q4_0");
    loop.args.v_cache = NULL;
    expect_error(append(), AK_ERROR_INVALID, "v_cache is NULL");
    ak_stream_stats stats = {.struct_size = sizeof stats};
    expect_ok(ak_stream_get_stats(loop.stream, &stats));
    assert_int_equal(stats.dispatch_count, 0);
}

#define ON(api, test) cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, api)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON("vulkan", growing_steps_compile_and_allocate_nothing),
        ON("opencl", growing_steps_compile_and_allocate_nothing),
        ON("vulkan", the_same_mask_is_surveyed_once),
        ON("vulkan", blocks_have_ggmls_bytes),
        ON("opencl", blocks_have_ggmls_bytes),
        ON("vulkan", a_bad_append_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
