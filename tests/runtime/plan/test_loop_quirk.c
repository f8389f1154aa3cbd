/* Every driver here runs loops as long as its profile says that it does. */
#include "device/handles.h"
#include "support/expect.h"
#include "support/tiny_kernel.h"

static uint32_t run_rounds(ak_device *device, uint32_t rounds)
{
    const ak_backend *backend = device->backend;
    const ak_program_source source = tiny_source(backend->api);
    const tiny_args args = {.addend = 1, .rounds = rounds};
    uint32_t words[TINY_GROUP_THREADS] = {0};
    ak_backend_buffer *buffers[3] = {0};
    ak_dispatch dispatch = {.args = &args, .buffers = buffers, .group_count = 1};
    ak_backend_queue *queue;
    ak_bytes binary;
    uint64_t device_ns;

    expect_ok(backend->program_build(device->handle, &source, &dispatch.program, &binary));
    expect_ok(backend->buffer_create(device->handle, sizeof words, AK_MEMORY_DEVICE, &buffers[0]));
    expect_ok(backend->buffer_write(buffers[0], 0, words, sizeof words));
    buffers[1] = buffers[0];
    expect_ok(backend->queue_create(device->handle, &queue));
    expect_ok(backend->queue_record(queue, &dispatch));
    expect_ok(backend->queue_submit(queue));
    expect_ok(backend->queue_wait(queue, UINT64_C(60000000000), &device_ns));
    expect_ok(backend->buffer_read(buffers[0], 0, words, sizeof words));

    backend->queue_destroy(queue);
    backend->buffer_destroy(buffers[0]);
    backend->program_destroy(dispatch.program);
    ak_free(binary.data);
    return words[0];
}

static void loops_run_to_the_profiles_limit(void **state)
{
    (void)state;
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    ak_context *context;
    uint32_t indices[16], count;
    expect_ok(ak_context_create(&params, &context));
    expect_ok(ak_context_select_devices(context, "all", indices, AK_COUNT(indices), &count));
    for (uint32_t place = 0; place < count && place < AK_COUNT(indices); place++) {
        ak_device_info info = {.struct_size = sizeof info};
        ak_device *device;
        expect_ok(ak_context_get_device_info(context, indices[place], &info));
        expect_ok(ak_device_open(context, info.id, &device));
        const uint32_t limit = device->target.profile.max_loop_iterations;
        const uint32_t rounds = limit ? limit : 1000000;
        print_message("%s, %s: %u rounds\n", info.id, info.driver, rounds);
        assert_int_equal(run_rounds(device, rounds), tiny_result(0, 1, rounds));
        ak_device_close(device);
    }
    ak_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(loops_run_to_the_profiles_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
