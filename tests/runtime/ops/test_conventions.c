/* The conventions at the top of attnkit.h, held against every operation. */
#include <attnkit/delta_rule.h>
#include <attnkit/linear_attention.h>
#include <attnkit/logits.h>
#include <attnkit/matmul.h>
#include <attnkit/offline.h>

#include "base/status.h"
#include "support/expect.h"

/* Any desc or args, with room for a later version's fields. */
typedef union any_struct {
    struct {
        uint32_t struct_size, flags;
    } head;
    ak_attention_desc attention;
    ak_kv_append_desc kv_append;
    ak_softmax_desc softmax;
    ak_matmul_desc matmul;
    ak_linear_attention_desc linear;
    ak_delta_rule_desc delta;
    ak_logits_desc logits;
    unsigned char bytes[512];
} any_struct;

#define WRAP(name)                                                                    \
    static ak_status plan_##name(ak_device *on, const void *desc, ak_plan **plan)     \
    {                                                                                 \
        return ak_##name##_plan(on, desc, NULL, plan);                                \
    }                                                                                 \
    static ak_status run_##name(ak_stream *on, const ak_plan *plan, const void *args) \
    {                                                                                 \
        return ak_##name##_run(on, plan, args);                                       \
    }
WRAP(attention)
WRAP(attention_backward)
WRAP(kv_append)
WRAP(softmax)
WRAP(softmax_backward)
WRAP(matmul)
WRAP(linear_attention)
WRAP(delta_rule)
WRAP(cross_entropy)
WRAP(sample)

typedef struct operation {
    ak_status (*plan)(ak_device *, const void *, ak_plan **);
    ak_status (*run)(ak_stream *, const ak_plan *, const void *);
    uint32_t args_bytes;
    const any_struct *desc;
    uint32_t plan_flag, call_flag; /* one of each, where it has any */
} operation;

static const any_struct attention = {.attention = {sizeof(ak_attention_desc), .dtype = AK_F16,
                                                   .head_count = 1, .head_size = 8, .max_q_len = 8,
                                                   .max_kv_len = 8}};
static const any_struct kv_append = {.kv_append = {sizeof(ak_kv_append_desc), .dtype = AK_F16}};
static const any_struct softmax = {
    .softmax = {sizeof(ak_softmax_desc), .dtype = AK_F16, .max_width = 8}};
static const any_struct matmul = {.matmul = {sizeof(ak_matmul_desc), .dtype = AK_F16}};
static const any_struct linear = {.linear = {sizeof(ak_linear_attention_desc), .dtype = AK_F16,
                                             .head_count = 1, .head_size = 8, .max_length = 8}};
static const any_struct delta = {.delta = {sizeof(ak_delta_rule_desc), .dtype = AK_F16,
                                           .head_count = 1, .head_size = 8, .max_length = 8}};
static const any_struct logits = {
    .logits = {sizeof(ak_logits_desc), .dtype = AK_F16, .vocabulary_size = 8, .max_rows = 8}};

#define CALLS(name) plan_##name, run_##name, sizeof(ak_##name##_args)
static const operation operations[] = {
    {CALLS(attention), &attention, AK_ATTENTION_CAUSAL, AK_ATTENTION_OFFSET_SET},
    {CALLS(attention_backward), &attention, AK_ATTENTION_ALIBI, AK_ATTENTION_KV_LEN_SET},
    {CALLS(kv_append), &kv_append, 0, 0},
    {CALLS(softmax), &softmax, AK_SOFTMAX_LOG, 0},
    {CALLS(softmax_backward), &softmax, AK_SOFTMAX_LOG, 0},
    {CALLS(matmul), &matmul, AK_MATMUL_SCALE_SET, 0},
    {CALLS(linear_attention), &linear, AK_LINEAR_ATTENTION_GRADIENTS, 0},
    {CALLS(delta_rule), &delta, AK_DELTA_RULE_BETA, 0},
    {CALLS(cross_entropy), &logits, AK_LOGITS_GRADIENTS, AK_CROSS_ENTROPY_SCALE_SET},
    {CALLS(sample), &logits, AK_LOGITS_GRADIENTS, AK_SAMPLE_TEMPERATURE_SET},
};

static ak_context *context;
static ak_device *device;
static ak_stream *stream;
static ak_plan *plans[AK_COUNT(operations)];

static void expect_no_plan(const operation *of, ak_device *on, const any_struct *desc,
                           ak_status status, const char *part)
{
    ak_plan *plan = plans[0];
    expect_error(of->plan(on, desc, &plan), status, part);
    assert_null(plan);
}

static void a_flag_in_the_wrong_struct_is_refused(void **state)
{
    (void)state;
    for (size_t index = 0; index < AK_COUNT(operations); index++) {
        const operation *of = &operations[index];
        any_struct desc = *of->desc;
        desc.head.flags = of->call_flag ? of->call_flag : 1U << 31;
        expect_no_plan(of, device, &desc, AK_ERROR_INVALID, "desc.flags has the bits");
        const any_struct args = {.head = {of->args_bytes, of->plan_flag ? of->plan_flag : 1}};
        expect_error(of->run(stream, plans[index], &args), AK_ERROR_INVALID,
                     "args.flags has the bits");
    }
}

static void a_later_versions_field_is_refused_only_when_set(void **state)
{
    (void)state;
    for (size_t index = 0; index < AK_COUNT(operations); index++) {
        const operation *of = &operations[index];
        any_struct later = {.bytes = {0}};
        memcpy(&later, of->desc, of->desc->head.struct_size);
        later.head.struct_size = sizeof later;
        ak_plan *plan = NULL;
        expect_ok(of->plan(device, &later, &plan));
        ak_plan_destroy(plan);
        later.bytes[sizeof later - 1] = 1;
        expect_no_plan(of, device, &later, AK_ERROR_UNSUPPORTED, "desc sets a field at byte 511");
        expect_error(of->run(stream, plans[index], &later), AK_ERROR_UNSUPPORTED,
                     "args sets a field at byte 511");
    }
}

static void what_is_missing_is_named(void **state)
{
    (void)state;
    for (size_t index = 0; index < AK_COUNT(operations); index++) {
        const operation *of = &operations[index];
        const any_struct args = {
            .head = {of->args_bytes, of->run == run_sample ? of->call_flag : 0}};
        expect_no_plan(of, NULL, of->desc, AK_ERROR_INVALID, "device is NULL");
        expect_no_plan(of, device, NULL, AK_ERROR_INVALID, "desc is NULL");
        expect_error(of->plan(device, of->desc, NULL), AK_ERROR_INVALID, "plan is NULL");
        expect_error(of->run(NULL, plans[index], &args), AK_ERROR_INVALID, "stream is NULL");
        expect_error(of->run(stream, NULL, &args), AK_ERROR_INVALID, "plan is NULL");
        expect_error(of->run(stream, plans[index], NULL), AK_ERROR_INVALID, "args is NULL");
        expect_error(of->run(stream, plans[index], &args), AK_ERROR_INVALID, " is NULL");
    }
}

static void another_operations_plan_is_refused(void **state)
{
    (void)state;
    for (size_t index = 0; index < AK_COUNT(operations); index++) {
        const any_struct args = {.head = {operations[index].args_bytes, 0}};
        for (size_t other = 0; other < AK_COUNT(operations); other++)
            if (other != index)
                expect_error(operations[index].run(stream, plans[other], &args), AK_ERROR_INVALID,
                             "plan is for");
    }
}

#define LEFT_FLAG "AK_ATTENTION_WINDOW_LEFT_SET"
#define RIGHT_FLAG "AK_ATTENTION_WINDOW_RIGHT_SET"

static void half_a_window_is_refused(void **state)
{
    (void)state;
    static const struct {
        int32_t left, right;
        uint32_t flags;
        const char *missing;
    } windows[] = {
        {4, 0, 0, RIGHT_FLAG},
        {-1, 0, 0, RIGHT_FLAG},
        {0, 0, AK_ATTENTION_WINDOW_LEFT_SET, RIGHT_FLAG},
        {0, 4, 0, LEFT_FLAG},
        {0, -1, AK_ATTENTION_CAUSAL, LEFT_FLAG},
        {0, 0, AK_ATTENTION_WINDOW_RIGHT_SET, LEFT_FLAG},
        {0, 0, 0, NULL},
        {4, -1, 0, NULL},
        {4, 0, AK_ATTENTION_CAUSAL, NULL},
        {4, 0, AK_ATTENTION_WINDOW_RIGHT_SET, NULL},
        {0, 4, AK_ATTENTION_WINDOW_LEFT_SET, NULL},
    };
    for (size_t index = 0; index < AK_COUNT(windows); index++) {
        any_struct desc = attention;
        desc.attention.window_left = windows[index].left;
        desc.attention.window_right = windows[index].right;
        desc.attention.flags = windows[index].flags;
        for (const operation *of = operations; of->desc == &attention; of++) {
            ak_plan *plan = NULL;
            if (windows[index].missing)
                expect_no_plan(of, device, &desc, AK_ERROR_INVALID, windows[index].missing);
            else
                expect_ok(of->plan(device, &desc, &plan));
            ak_plan_destroy(plan);
        }
    }
}

static void a_lone_query_needs_a_right_side_only_with_an_offset(void **state)
{
    (void)state;
    any_struct desc = attention;
    desc.attention.max_q_len = 1;
    desc.attention.window_left = 4;
    ak_plan *plan = NULL;
    ak_buffer *buffer = NULL;
    expect_ok(plan_attention(device, &desc, &plan));
    expect_ok(ak_buffer_create(
        device, &(ak_buffer_params){sizeof(ak_buffer_params), .size_bytes = 1 << 24}, &buffer));
    const ak_tensor q = {sizeof q, AK_F16, buffer, 0, 4, .sizes = {1, 1, 1, 8}};
    const ak_tensor kv = {sizeof kv, AK_F16, buffer, 256, 4, .sizes = {1, 1, 8, 8}};
    const ak_tensor out = {sizeof out, AK_F16, buffer, 512, 4, .sizes = {1, 1, 1, 8}};
    ak_attention_args args = {sizeof args,
                              .q = &q,
                              .k = &kv,
                              .v = &kv,
                              .out = &out,
                              .workspace = buffer,
                              .workspace_offset_bytes = 1024};
    expect_ok(ak_attention_run(stream, plan, &args));
    args.offset = 3;
    expect_error(ak_attention_run(stream, plan, &args), AK_ERROR_INVALID, RIGHT_FLAG);
    expect_ok(ak_stream_finish(stream));
    ak_buffer_destroy(buffer);
    ak_plan_destroy(plan);
}

static void a_temperature_of_zero_needs_its_flag(void **state)
{
    (void)state;
    const ak_plan *plan = plans[AK_COUNT(operations) - 1];
    ak_sample_args args = {.struct_size = sizeof args};
    expect_error(ak_sample_run(stream, plan, &args), AK_ERROR_INVALID, "AK_SAMPLE_TEMPERATURE_SET");
    args.temperature = 1;
    expect_error(ak_sample_run(stream, plan, &args), AK_ERROR_INVALID, " is NULL");
}

static int set_up(void **state)
{
    (void)state;
    const ak_offline_params params = {.struct_size = sizeof params, .record = "gfx1151"};
    expect_ok(ak_context_create(NULL, &context));
    expect_ok(ak_device_open_offline(context, &params, &device));
    expect_ok(ak_stream_create(device, NULL, &stream));
    for (size_t index = 0; index < AK_COUNT(operations); index++)
        expect_ok(operations[index].plan(device, operations[index].desc, &plans[index]));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t index = 0; index < AK_COUNT(operations); index++)
        ak_plan_destroy(plans[index]);
    ak_stream_destroy(stream);
    ak_device_close(device);
    ak_context_destroy(context);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flag_in_the_wrong_struct_is_refused),
        cmocka_unit_test(a_later_versions_field_is_refused_only_when_set),
        cmocka_unit_test(what_is_missing_is_named),
        cmocka_unit_test(half_a_window_is_refused),
        cmocka_unit_test(a_lone_query_needs_a_right_side_only_with_an_offset),
        cmocka_unit_test(a_temperature_of_zero_needs_its_flag),
        cmocka_unit_test(another_operations_plan_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
