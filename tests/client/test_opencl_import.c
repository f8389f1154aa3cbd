/* Running on an application's OpenCL context, queue and buffers. */
#define CL_TARGET_OPENCL_VERSION 120
#include <attnkit/opencl.h>
#include <stdlib.h>

#include "client/growing.h"
#include "client/rows.h"

static struct application {
    cl_device_id device_id;
    cl_context opencl;
    cl_command_queue queue;
    cl_mem memory;
    ak_context *context;
    ak_device *device;
    ak_buffer *buffer;
    ak_plan *plan;
    ak_stream *stream;
    int slice_count, cancel_at;
} app;

static rows data;

#define expect_success(call) assert_int_equal(call, CL_SUCCESS)

static ak_buffer *wrap_new(cl_mem_flags flags, cl_mem *memory)
{
    ak_buffer *buffer = NULL;
    *memory = clCreateBuffer(app.opencl, flags | CL_MEM_COPY_HOST_PTR, sizeof data, &data, NULL);
    expect_ok(ak_opencl_buffer_wrap(app.device, *memory, &buffer));
    return buffer;
}

static int set_up(void **state)
{
    (void)state;
    cl_platform_id platforms[16];
    cl_uint count = 0;
    app = (struct application){0};
    expect_success(clGetPlatformIDs(16, platforms, &count));
    /* The context has all of a platform's devices, and the library gets the last. */
    cl_device_id devices[16] = {NULL};
    cl_uint device_count = 0;
    for (cl_uint i = 0; i < count && i < 16 && device_count == 0; i++)
        (void)clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 16, devices, &device_count);
    if (device_count == 0 || device_count > 16)
        return -1;
    app.device_id = devices[device_count - 1];
    app.opencl = clCreateContext(NULL, device_count, devices, NULL, NULL, NULL);
    app.queue = clCreateCommandQueue(app.opencl, app.device_id, CL_QUEUE_PROFILING_ENABLE, NULL);
    expect_ok(ak_context_create(NULL, &app.context));
    expect_ok(ak_opencl_device_import(app.context, app.opencl, app.device_id, &app.device));
    rows_fill(&data, 0);
    app.buffer = wrap_new(CL_MEM_READ_WRITE, &app.memory);
    app.plan = rows_plan(app.device);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ak_stream_destroy(app.stream);
    ak_plan_destroy(app.plan);
    ak_buffer_destroy(app.buffer);
    ak_device_close(app.device);
    ak_context_destroy(app.context);
    return clFinish(app.queue) | clReleaseMemObject(app.memory) | clReleaseCommandQueue(app.queue) |
           clReleaseContext(app.opencl);
}

static ak_status import_queue(ak_opencl_stream_params params)
{
    params.struct_size = sizeof params;
    params.queue = params.queue ? params.queue : app.queue;
    return ak_opencl_stream_import(app.device, &params, &app.stream);
}

static ak_status record(void)
{
    return rows_record(app.stream, app.plan, app.buffer, app.buffer);
}

/* Reads on the application's queue, after `event` if there is one. */
static int count_done(cl_mem memory, cl_event event)
{
    expect_success(clEnqueueReadBuffer(app.queue, memory, CL_TRUE, 0, sizeof data, &data,
                                       event != NULL, event ? &event : NULL, NULL));
    return rows_count_done(&data, 0);
}

static cl_event close_gate(void)
{
    cl_event gate = clCreateUserEvent(app.opencl, NULL);
    expect_ok(ak_opencl_stream_wait_events(app.stream, 1, &gate));
    return gate;
}

static void open_gate(cl_event gate)
{
    expect_success(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_success(clReleaseEvent(gate));
}

static void calls_are_on_the_queue_when_they_return(void **state)
{
    (void)state;
    expect_ok(import_queue((ak_opencl_stream_params){0}));
    expect_ok(record());
    assert_int_equal(count_done(app.memory, NULL), ROW_COUNT);
}

/* Any wait would hang, or time out, behind the gate. */
static void a_length_out_of_range_is_found_after_the_applications_wait(void **state)
{
    (void)state;
    growing held;
    growing_fill(&held, GROWING_CAPACITY + 1);
    expect_ok(ak_buffer_write(app.buffer, 0, &held, sizeof held));
    expect_ok(import_queue((ak_opencl_stream_params){0}));
    growing_record(app.device, app.stream, app.buffer, &app.plan);
    expect_success(
        clEnqueueReadBuffer(app.queue, app.memory, CL_TRUE, 0, sizeof held, &held, 0, NULL, NULL));
    assert_true(isnan(held.out[0]));
    expect_error(ak_stream_check_ranges(app.stream), AK_ERROR_OUT_OF_RANGE, "kv_lens");
    expect_ok(ak_stream_finish(app.stream));

    growing_record(app.device, app.stream, app.buffer, &app.plan);
    expect_error(ak_stream_finish(app.stream), AK_ERROR_OUT_OF_RANGE, "kv_lens");
    expect_ok(ak_stream_finish(app.stream));
}

static void the_queue_is_never_finished_unasked(void **state)
{
    (void)state;
    expect_ok(import_queue((ak_opencl_stream_params){.timeout_ms = 20, .slice_us = 1}));
    cl_event gate = close_gate();
    for (int call = 0; call < 8; call++)
        expect_ok(record());
    expect_ok(ak_stream_submit(app.stream));
    expect_error(ak_stream_finish(app.stream), AK_ERROR_TIMEOUT, "timeout_ms of 20");
    ak_stream_destroy(app.stream);
    ak_plan_destroy(app.plan);
    ak_buffer_destroy(app.buffer);
    ak_device_close(app.device);
    app.stream = NULL;
    app.plan = NULL;
    app.buffer = NULL;
    app.device = NULL;
    open_gate(gate);
    assert_int_equal(count_done(app.memory, NULL), ROW_COUNT);
}

static void events_order_a_stream_of_the_librarys_own(void **state)
{
    (void)state;
    expect_ok(ak_stream_create(app.device, NULL, &app.stream));
    cl_event gate = close_gate(), done = NULL;
    expect_ok(record());
    expect_ok(ak_opencl_stream_get_event(app.stream, &done));
    assert_int_equal(count_done(app.memory, NULL), 0);
    open_gate(gate);
    assert_int_equal(count_done(app.memory, done), ROW_COUNT);
    expect_success(clReleaseEvent(done));
}

static void work_that_timed_out_outlives_its_stream_and_buffer(void **state)
{
    (void)state;
    const ak_stream_params params = {.struct_size = sizeof params, .timeout_ms = 20};
    expect_ok(ak_stream_create(app.device, &params, &app.stream));
    cl_event gate = close_gate(), done = NULL;
    expect_ok(record());
    expect_ok(ak_opencl_stream_get_event(app.stream, &done));
    expect_error(ak_stream_finish(app.stream), AK_ERROR_TIMEOUT, "timeout_ms of 20");
    ak_stream_destroy(app.stream);
    ak_buffer_destroy(app.buffer);
    app.stream = NULL;
    app.buffer = NULL;
    open_gate(gate);
    assert_int_equal(count_done(app.memory, done), ROW_COUNT);
    expect_success(clReleaseEvent(done));
}

static ak_status await_slice(void *user, cl_event slice_end)
{
    assert_ptr_equal(user, &app);
    expect_success(clWaitForEvents(1, &slice_end));
    return ++app.slice_count == app.cancel_at ? ak_stream_cancel(app.stream) : AK_OK;
}

static void a_call_stops_between_slices(void **state)
{
    (void)state;
    expect_ok(import_queue(
        (ak_opencl_stream_params){.slice_us = 1, .on_slice = await_slice, .user = &app}));
    app.cancel_at = 1;
    expect_error(record(), AK_ERROR_CANCELLED, "after ak_stream_finish");
    expect_error(ak_stream_finish(app.stream), AK_ERROR_CANCELLED, "cancelled");
    assert_in_range(count_done(app.memory, NULL), 1, ROW_COUNT - 1);
    expect_ok(record());
    expect_ok(ak_stream_finish(app.stream));
    assert_in_range(app.slice_count, 2, ROW_COUNT);
    assert_int_equal(count_done(app.memory, NULL), ROW_COUNT);
}

static void access_flags_are_respected(void **state)
{
    (void)state;
    cl_mem input_memory = NULL, output_memory = NULL;
    ak_buffer *input = wrap_new(CL_MEM_READ_ONLY, &input_memory);
    ak_buffer *output = wrap_new(CL_MEM_WRITE_ONLY, &output_memory);
    expect_success(clReleaseMemObject(input_memory)); /* the wrapper has retained it */
    expect_ok(import_queue((ak_opencl_stream_params){0}));
    expect_error(rows_record(app.stream, app.plan, input, input), AK_ERROR_INVALID,
                 "out's buffer is CL_MEM_READ_ONLY");
    expect_error(rows_record(app.stream, app.plan, output, output), AK_ERROR_INVALID,
                 "x's buffer is CL_MEM_WRITE_ONLY");
    expect_ok(rows_record(app.stream, app.plan, input, output));
    assert_int_equal(count_done(output_memory, NULL), ROW_COUNT);
    ak_buffer_destroy(input);
    ak_buffer_destroy(output);
    expect_success(clReleaseMemObject(output_memory));
}

static void unsuitable_objects_are_refused(void **state)
{
    (void)state;
    static _Alignas(16) char host[64];
    cl_context other = clCreateContext(NULL, 1, &app.device_id, NULL, NULL, NULL);
    cl_mem foreign = clCreateBuffer(other, CL_MEM_READ_WRITE, 16, NULL, NULL);
    cl_mem misaligned = clCreateBuffer(app.opencl, CL_MEM_USE_HOST_PTR, 16, host + 4, NULL);
    ak_buffer *buffer = NULL;
    expect_error(ak_opencl_buffer_wrap(app.device, foreign, &buffer), AK_ERROR_INVALID,
                 "another cl_context");
    expect_error(ak_opencl_buffer_wrap(app.device, misaligned, &buffer), AK_ERROR_INVALID,
                 "multiple of 16");
    expect_success(clReleaseMemObject(foreign) | clReleaseMemObject(misaligned));

    cl_command_queue queue = clCreateCommandQueue(other, app.device_id, 0, NULL);
    expect_error(import_queue((ak_opencl_stream_params){.queue = queue}), AK_ERROR_INVALID,
                 "another cl_context");
    expect_success(clReleaseCommandQueue(queue) | clReleaseContext(other));
    queue = clCreateCommandQueue(app.opencl, app.device_id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
                                 NULL);
    if (!queue)
        skip();
    expect_error(import_queue((ak_opencl_stream_params){.queue = queue}), AK_ERROR_INVALID,
                 "in-order");
    expect_success(clReleaseCommandQueue(queue));
}

static void programs_are_cached_from_a_context_of_several_devices(void **state)
{
    assert_int_equal(tear_down(state) | set_up(state), 0);
    ak_cache_info cache = {.struct_size = sizeof cache};
    expect_ok(ak_cache_get_info(app.context, &cache));
    assert_true(cache.compiled == 0 && cache.hits > 0);
    calls_are_on_the_queue_when_they_return(state);
}

static void the_handles_come_back(void **state)
{
    (void)state;
    cl_context opencl = NULL;
    cl_device_id device_id = NULL;
    cl_mem memory = NULL;
    cl_command_queue queue = NULL;
    expect_ok(import_queue((ak_opencl_stream_params){0}));
    expect_ok(ak_opencl_device_get_handles(app.device, &opencl, &device_id));
    expect_ok(ak_opencl_buffer_get_memory(app.buffer, &memory));
    expect_ok(ak_opencl_stream_get_queue(app.stream, &queue));
    assert_true(opencl == app.opencl && device_id == app.device_id && memory == app.memory &&
                queue == app.queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(calls_are_on_the_queue_when_they_return, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_length_out_of_range_is_found_after_the_applications_wait,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_queue_is_never_finished_unasked, set_up, tear_down),
        cmocka_unit_test_setup_teardown(events_order_a_stream_of_the_librarys_own, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(work_that_timed_out_outlives_its_stream_and_buffer, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_call_stops_between_slices, set_up, tear_down),
        cmocka_unit_test_setup_teardown(access_flags_are_respected, set_up, tear_down),
        cmocka_unit_test_setup_teardown(unsuitable_objects_are_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(programs_are_cached_from_a_context_of_several_devices,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_handles_come_back, set_up, tear_down),
    };
    setenv("POCL_DEVICES", "pthread pthread", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
