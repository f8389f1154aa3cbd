/* Lengths, page numbers and positions on the device, in range and out of it, on every variant of
 * every device. Q and K are 0 and row j of V is j, so an output is the mean of the keys it sees. */
#include <math.h>

#include "support/expect.h"
#include "support/targets.h"
#include "tensor/element.h"

enum {
    WIDTH = 64,
    CAPACITY = 64,
    PAGE = 8,
    TOKENS = 24,
    MAX_ELEMENTS = 1 << 16,
    MAX_OBJECTS = 256
};

static struct rig {
    ak_device *device;
    ak_stream *stream;
    const char *variant;
    bool has_backward;
    ak_buffer *buffers[MAX_OBJECTS];
    ak_tensor tensors[MAX_OBJECTS];
    ak_plan *plans[MAX_OBJECTS];
    size_t tensor_count, plan_count;
} rig;

static double values[MAX_ELEMENTS];
static uint8_t bytes[MAX_ELEMENTS * sizeof(float)];

static int64_t count_of(const ak_tensor *tensor)
{
    int64_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->sizes[axis];
    return count;
}

static ak_tensor *upload_values(ak_tensor shape)
{
    assert_true(rig.tensor_count < MAX_OBJECTS);
    element_type_of(shape.dtype)->encode(values, count_of(&shape), bytes);
    const ak_buffer_params params = {
        sizeof params, .size_bytes = element_bytes(shape.dtype, count_of(&shape)), .data = bytes};
    expect_ok(ak_buffer_create(rig.device, &params, &shape.buffer));
    rig.buffers[rig.tensor_count] = shape.buffer;
    rig.tensors[rig.tensor_count] = shape;
    return &rig.tensors[rig.tensor_count++];
}

#define SHAPE(type, ...)                                                                \
    ((ak_tensor){sizeof(ak_tensor), type, .rank = COUNT_OF(((int64_t[]){__VA_ARGS__})), \
                 .sizes = {__VA_ARGS__}})

/* Row j is first + j * step, counting CAPACITY rows and then from 0 again. */
static ak_tensor *rows(ak_tensor shape, double first, double step)
{
    for (int64_t index = 0; index < count_of(&shape); index++)
        values[index] = first + step * (double)(index / WIDTH % CAPACITY);
    return upload_values(shape);
}

static ak_tensor *list_of(ak_tensor shape, const double *numbers)
{
    memcpy(values, numbers, (size_t)count_of(&shape) * sizeof *numbers);
    return upload_values(shape);
}

#define ZEROS(shape) rows(shape, 0, 0)
#define OLD_MEMORY(shape) rows(shape, 77, 0)
#define LIST(...) \
    list_of(SHAPE(AK_I32, COUNT_OF(((double[]){__VA_ARGS__}))), (double[]){__VA_ARGS__})
#define PAGES(...) \
    list_of(SHAPE(AK_I32, 1, CAPACITY / PAGE), (double[CAPACITY / PAGE]){__VA_ARGS__})

/* Elements `first` to before `end`, in units of `width`. */
static void expect_span(const ak_tensor *tensor, int64_t width, int64_t first, int64_t end,
                        double expected)
{
    const int64_t count = count_of(tensor);
    expect_ok(ak_buffer_read(tensor->buffer, 0, bytes, element_bytes(tensor->dtype, count)));
    element_type_of(tensor->dtype)->decode(bytes, count, values);
    for (int64_t index = first * width; index < end * width; index++)
        if (isnan(expected) ? !isnan(values[index])
                            : !(values[index] == expected ||
                                fabs(values[index] - expected) <= 0x1p-9 * fabs(expected)))
            fail_msg("row %d is %g, not %g", (int)(index / width), values[index], expected);
}

#define expect_rows(tensor, first, end, expected) expect_span(tensor, WIDTH, first, end, expected)

/* The error comes once. */
static void expect_fault(const char *words)
{
    expect_error(ak_stream_finish(rig.stream), AK_ERROR_OUT_OF_RANGE, words);
    expect_ok(ak_stream_finish(rig.stream));
    expect_ok(ak_stream_check_ranges(rig.stream));
}

static const ak_plan *plan_for(ak_attention_desc desc, uint32_t splits, bool is_backward,
                               ak_buffer **workspace)
{
    desc.struct_size = sizeof desc;
    desc.dtype = AK_F16;
    desc.head_count = 1;
    desc.head_size = WIDTH;
    const ak_plan_options options = {sizeof options, splits, .variant = rig.variant};
    ak_plan **plan = &rig.plans[rig.plan_count++];
    expect_ok((is_backward ? ak_attention_backward_plan : ak_attention_plan)(rig.device, &desc,
                                                                             &options, plan));
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(ak_plan_get_info(*plan, &info));
    const ak_buffer_params params = {sizeof params, .size_bytes = info.workspace_bytes};
    expect_ok(ak_buffer_create(rig.device, &params, workspace));
    rig.buffers[rig.tensor_count++] = *workspace;
    return *plan;
}

static void attend(ak_attention_desc desc, uint32_t splits, ak_attention_args *args)
{
    const ak_plan *plan = plan_for(desc, splits, false, &args->workspace);
    expect_ok(ak_attention_run(rig.stream, plan, args));
}

/* dO is 1, so a row of dV is the sum of its key's weights. */
static ak_attention_backward_args differentiate(ak_attention_desc desc, const ak_attention_args *of)
{
    ak_attention_backward_args args = {sizeof args,
                                       .forward = of,
                                       .dout = rows(*of->out, 1, 0),
                                       .dq = OLD_MEMORY(*of->q),
                                       .dk = OLD_MEMORY(*of->k),
                                       .dv = OLD_MEMORY(*of->v)};
    desc.max_query_count = TOKENS;
    const ak_plan *plan = plan_for(desc, 0, true, &args.workspace);
    expect_ok(ak_attention_backward_run(rig.stream, plan, &args));
    return args;
}

static ak_attention_args dense_call(int64_t batch, int64_t q_len)
{
    const ak_tensor queries = SHAPE(AK_F16, batch, 1, q_len, WIDTH);
    const ak_tensor keys = SHAPE(AK_F16, batch, 1, CAPACITY, WIDTH);
    return (ak_attention_args){sizeof(ak_attention_args),
                               .q = ZEROS(queries),
                               .k = ZEROS(keys),
                               .v = rows(keys, 0, 1),
                               .out = OLD_MEMORY(queries),
                               .lse = OLD_MEMORY(SHAPE(AK_F32, batch, 1, q_len)),
                               .stats = OLD_MEMORY(SHAPE(AK_F32, batch, 1, q_len, AK_STATS_SIZE))};
}

static void a_length_may_pass_the_recorded_one(void)
{
    const ak_attention_desc desc = {.max_q_len = TOKENS, .max_kv_len = CAPACITY};
    for (int64_t q_len = 1; q_len <= TOKENS; q_len += TOKENS - 1) {
        ak_attention_args args = dense_call(1, q_len);
        args.kv_len = 8;
        args.kv_lens = LIST(40);
        attend(desc, 0, &args);
        expect_ok(ak_stream_finish(rig.stream));
        expect_rows(args.out, 0, q_len, 19.5);
        if (!rig.has_backward)
            continue;
        const ak_tensor *dv = differentiate(desc, &args).dv;
        expect_ok(ak_stream_finish(rig.stream));
        expect_rows(dv, 0, 40, (double)q_len / 40);
        expect_rows(dv, 40, CAPACITY, 0);
    }
}

static void a_length_past_a_limit_spoils_its_sequence(void)
{
    const struct {
        uint32_t max_kv_len, length, splits;
    } trials[] = {{32, 40, 0}, {32, 33, 3}, {1000, CAPACITY + 1, 0}, {1000, INT32_MAX, 0}};
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        const ak_attention_desc desc = {.max_q_len = 1, .max_kv_len = trials[i].max_kv_len};
        ak_attention_args args = dense_call(3, 1);
        args.kv_lens = LIST(32, trials[i].length, -1);
        attend(desc, trials[i].splits, &args);
        expect_fault("kv_lens");
        expect_rows(args.out, 0, 1, 15.5);
        expect_rows(args.out, 1, 2, NAN);
        expect_span(args.lse, 1, 1, 2, NAN);
        expect_rows(args.out, 2, 3, 0);
        if (!rig.has_backward)
            continue;
        const ak_attention_backward_args gradients = differentiate(desc, &args);
        expect_fault("kv_lens");
        expect_rows(gradients.dq, 0, 1, 0);
        expect_rows(gradients.dq, 1, 2, NAN);
        expect_rows(gradients.dk, CAPACITY, 2 * CAPACITY, NAN);
        expect_rows(gradients.dv, 0, 32, 1.0 / 32);
        expect_rows(gradients.dv, CAPACITY, 2 * CAPACITY, NAN);
        expect_rows(gradients.dv, 2 * CAPACITY, 3 * CAPACITY, 0);
    }
}

static void a_length_stays_within_the_mask(void)
{
    ak_attention_args args = dense_call(2, 1);
    args.mask = rows(SHAPE(AK_BOOL, 40), 1, 0);
    args.kv_len = 8;
    args.kv_lens = LIST(40, 41);
    attend((ak_attention_desc){.mask_dtype = AK_BOOL, .max_q_len = 1, .max_kv_len = CAPACITY}, 0,
           &args);
    expect_fault("kv_lens");
    expect_rows(args.out, 0, 1, 19.5);
    expect_rows(args.out, 1, 2, NAN);
}

/* The queries are the last, and each sees 10 keys. */
static ak_attention_args attend_to_pages(int64_t q_len, uint32_t splits, const ak_tensor *table)
{
    const ak_tensor pool = SHAPE(AK_F16, CAPACITY / PAGE, 1, PAGE, WIDTH);
    ak_attention_args args = dense_call(1, q_len);
    args.k = ZEROS(pool);
    args.v = rows(pool, 0, 1);
    args.page_table = table;
    attend((ak_attention_desc){.flags = AK_ATTENTION_CAUSAL,
                               .max_q_len = TOKENS,
                               .max_kv_len = CAPACITY,
                               .page_size = PAGE,
                               .window_left = 9},
           splits, &args);
    return args;
}

static void a_page_that_is_seen_must_be_in_the_pool(void)
{
    const int32_t pages[] = {CAPACITY / PAGE, INT32_MAX, -1, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        const ak_attention_args args = attend_to_pages(1, i % 2 * 3, PAGES([6] = pages[i], 7));
        if (pages[i] > 0)
            expect_fault("page_table");
        expect_ok(ak_stream_finish(rig.stream));
        expect_rows(args.out, 0, 1, NAN);
    }
}

static void a_page_that_is_not_seen_may_be_anything(void)
{
    ak_attention_args args = attend_to_pages(1, 0, PAGES(-1, 99, -1, 99, 99, -1, 6, 7));
    expect_ok(ak_stream_finish(rig.stream));
    expect_rows(args.out, 0, 1, 58.5);

    args = attend_to_pages(TOKENS, 0, PAGES(-1, -1, -1, 3, 4, 5, 6, 99));
    expect_fault("page_table");
    for (int row = 0; row < TOKENS - PAGE; row++)
        expect_rows(args.out, row, row + 1, CAPACITY - TOKENS + row - 4.5);
    expect_rows(args.out, TOKENS - PAGE, TOKENS, NAN);
}

typedef struct packed_call {
    ak_attention_args forward;
    ak_attention_backward_args backward;
} packed_call;

static packed_call attend_packed(uint32_t max_q_len, uint32_t max_kv_len, const ak_tensor *q_starts,
                                 const ak_tensor *k_starts)
{
    const ak_tensor tokens = SHAPE(AK_F16, TOKENS, 1, WIDTH);
    const ak_attention_desc desc = {
        .flags = AK_ATTENTION_PACKED, .max_q_len = max_q_len, .max_kv_len = max_kv_len};
    packed_call call = {.forward = {sizeof call.forward, .q = ZEROS(tokens), .k = ZEROS(tokens),
                                    .v = rows(tokens, 0, 1), .out = OLD_MEMORY(tokens),
                                    .lse = OLD_MEMORY(SHAPE(AK_F32, 1, TOKENS)),
                                    .stats = OLD_MEMORY(SHAPE(AK_F32, 1, TOKENS, AK_STATS_SIZE)),
                                    .cu_seqlens_q = q_starts, .cu_seqlens_k = k_starts}};
    attend(desc, 0, &call.forward);
    if (rig.has_backward)
        call.backward = differentiate(desc, &call.forward);
    return call;
}

/* Tokens with this output: 0 for those of no sequence, or NaN, or those of a sound sequence. */
static void expect_tokens(const packed_call *call, int64_t first, int64_t end, double out)
{
    const bool is_sound = out > 0;
    expect_rows(call->forward.out, first, end, out);
    expect_span(call->forward.lse, 1, first, end,
                is_sound ? log((double)(end - first)) : out - INFINITY);
    if (!rig.has_backward)
        return;
    expect_rows(call->backward.dq, first, end, is_sound ? 0 : out);
    expect_rows(call->backward.dk, first, end, is_sound ? 0 : out);
    expect_rows(call->backward.dv, first, end, is_sound ? 1 : out);
}

static void rows_of_no_sequence_are_zero(void)
{
    packed_call call = attend_packed(12, 12, LIST(0, 8, 20), NULL);
    expect_ok(ak_stream_finish(rig.stream));
    expect_tokens(&call, 0, 8, 3.5);
    expect_tokens(&call, 8, 20, 13.5);
    expect_tokens(&call, 20, TOKENS, 0);

    call = attend_packed(4, 4, LIST(6, 10), NULL);
    expect_ok(ak_stream_finish(rig.stream));
    expect_tokens(&call, 0, 6, 0);
    expect_tokens(&call, 6, 10, 7.5);
    expect_tokens(&call, 10, TOKENS, 0);

    call = attend_packed(4, 4, LIST(0), NULL);
    expect_ok(ak_stream_finish(rig.stream));
    expect_tokens(&call, 0, TOKENS, 0);
}

static void bad_starts_spoil_their_sequences(void)
{
    const struct {
        uint32_t max_q_len, max_kv_len;
        const ak_tensor *q_starts, *k_starts;
        const char *name;
    } trials[] = {
        {TOKENS, TOKENS, LIST(0, 8, TOKENS + 1), NULL, "cu_seqlens_q"},
        {TOKENS, TOKENS, LIST(0, 8, -1), NULL, "cu_seqlens_q"},
        {TOKENS, TOKENS, LIST(0, 8, 7), NULL, "cu_seqlens_q"},
        {15, TOKENS, LIST(0, 8, TOKENS), NULL, "cu_seqlens_q"},
        {TOKENS, 15, LIST(0, 8, TOKENS), NULL, "cu_seqlens_q"},
        {TOKENS, 15, LIST(0, 8, TOKENS), LIST(0, 8, TOKENS), "cu_seqlens_k"},
        {TOKENS, TOKENS, LIST(0, 8, TOKENS), LIST(0, 8, INT32_MAX), "cu_seqlens_k"},
    };
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        const packed_call call = attend_packed(trials[i].max_q_len, trials[i].max_kv_len,
                                               trials[i].q_starts, trials[i].k_starts);
        expect_fault(trials[i].name);
        expect_rows(call.forward.out, 8, TOKENS, NAN);
        if (i == 2) /* the first sequence and the last rows both claim token 7 */
            continue;
        expect_tokens(&call, 0, 8, 3.5);
        expect_tokens(&call, 8, TOKENS, NAN);
    }
    const packed_call padded = attend_packed(TOKENS, TOKENS, LIST(0, 8, 0, 0, 0, 0), NULL);
    expect_fault("cu_seqlens_q");
    expect_tokens(&padded, 0, TOKENS, NAN);
}

static void a_token_that_has_no_place_is_reported(void)
{
    const ak_kv_append_desc desc = {sizeof desc, .dtype = AK_F16};
    ak_plan **plan = &rig.plans[rig.plan_count++];
    expect_ok(ak_kv_append_plan(rig.device, &desc, NULL, plan));
    ak_kv_append_args args = {sizeof args, .k = rows(SHAPE(AK_F16, 1, 1, 2, WIDTH), 1, 1),
                              .k_cache = ZEROS(SHAPE(AK_F16, 1, 1, 4, WIDTH)),
                              .positions = LIST(INT32_MIN)};
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    args.positions = LIST(-2);
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    args.positions = LIST(-1);
    args.page_table = PAGES(-1);
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    expect_ok(ak_stream_finish(rig.stream));
    args.positions = LIST(0);
    args.page_table = PAGES(1);
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    expect_fault("page_table");
    expect_rows(args.k_cache, 0, 4, 0);

    args.page_table = PAGES(0);
    args.positions = LIST(-1);
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    expect_fault("before its start");
    args.page_table = NULL;
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    expect_fault("before its start");
    args.positions = LIST(3);
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    expect_fault("positions");
    args.k_cache = ZEROS(SHAPE(AK_F16, 1, 1, 0, WIDTH));
    expect_ok(ak_kv_append_run(rig.stream, *plan, &args));
    expect_fault("positions");
}

static void run_on(const target *where, const char *name, void (*body)(void))
{
    print_message("%s, %s: %s\n", where->on->info.id, where->variant, name);
    rig = (struct rig){where->on->device, where->on->stream, where->variant,
                       .has_backward = !strstr(where->variant, "wmma")};
    body();
    while (rig.plan_count > 0)
        ak_plan_destroy(rig.plans[--rig.plan_count]);
    while (rig.tensor_count > 0)
        ak_buffer_destroy(rig.buffers[--rig.tensor_count]);
}

#define RUN(body) run_on(where, #body, body)

/* One pass over the devices, which keep their programs while they are open. */
static void check_attention(const target *where)
{
    RUN(a_length_may_pass_the_recorded_one);
    RUN(a_length_past_a_limit_spoils_its_sequence);
    RUN(a_length_stays_within_the_mask);
    RUN(a_page_that_is_seen_must_be_in_the_pool);
    RUN(a_page_that_is_not_seen_may_be_anything);
    RUN(rows_of_no_sequence_are_zero);
    RUN(bad_starts_spoil_their_sequences);
}

static void check_appending(const target *where)
{
    RUN(a_token_that_has_no_place_is_reported);
}

static void attention_cuts_nothing(void **state)
{
    (void)state;
    on_each_target(AK_OP_ATTENTION, check_attention);
    on_each_target_of(AK_OP_ATTENTION, "wmma-emulated", check_attention);
}

static void appending_loses_nothing_unreported(void **state)
{
    (void)state;
    on_each_target(AK_OP_KV_APPEND, check_appending);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appending_loses_nothing_unreported),
        cmocka_unit_test(attention_cuts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
