/* Memory is flat over many calls, and over many devices; and a large buffer gets its chance. */
#include <dirent.h>
#include <malloc.h>

#include "faults/app.h"

enum {
    CALL_COUNT = 10000,
    CALLS_PER_FINISH = 25,
    CYCLE_COUNT = 100,
    /* The heap is also the driver's, whose threads free things a little late. A leak of 16 bytes,
     * the least that malloc gives, shows in the calls, and one of 400 in the cycles. */
    HEAP_NOISE_BYTES = 32 << 10
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

typedef struct usage {
    holdings library;
    long heap_bytes, descriptors; /* of the whole process */
} usage;

static usage usage_now(void)
{
    usage now = {.library = holdings_now()};
    const struct mallinfo2 heap = mallinfo2();
    now.heap_bytes =
        (long)(__sanitizer_get_current_allocated_bytes ? __sanitizer_get_current_allocated_bytes()
                                                       : heap.uordblks + heap.hblkhd);
    DIR *directory = opendir("/proc/self/fd");
    assert_non_null(directory);
    while (readdir(directory))
        now.descriptors++;
    closedir(directory);
    return now;
}

static void expect_flat(const usage *before)
{
    const usage after = usage_now();
    print_message("the heap changed by %ld bytes\n", after.heap_bytes - before->heap_bytes);
    holdings_expect(&before->library);
    assert_int_equal(fault_take_complaints(), 0);
    assert_true(after.heap_bytes - before->heap_bytes < HEAP_NOISE_BYTES);
    assert_true(after.descriptors <= before->descriptors);
}

static void call_often(app *user, int count)
{
    for (int call = 1; call <= count; call++) {
        expect_ok(user->work->run(user->own.stream, user->own.plans, user->own.buffer));
        if (call % CALLS_PER_FINISH != 0)
            continue;
        expect_ok(ak_stream_finish(user->own.stream));
        expect_ok(app_check_answer(user));
        expect_ok(ak_buffer_write(user->own.buffer, 0, workload_start(), WORKLOAD_BYTES));
    }
}

static void memory_is_flat_over_calls(void **state)
{
    app user = {.place = *state, .work = workload_named("attention")};
    fault_describe("%d calls on %s", CALL_COUNT, app_api);
    expect_ok(app_compute(&user));
    call_often(&user, 8 * CALLS_PER_FINISH);
    const usage before = usage_now();
    call_often(&user, CALL_COUNT);
    expect_flat(&before);
    app_release(&user.own, NULL);
}

/* Every other cycle compiles, and the rest load. */
static void cycle(app *user, int count)
{
    for (int index = 0; index < count; index++) {
        if (index % 2 == 0)
            app_empty_cache(user);
        user->told[0] = '\0';
        expect_ok(app_compute(user));
        app_release(&user->own, NULL);
    }
}

static void memory_is_flat_over_devices(void **state)
{
    app user = {.place = *state, .work = workload_named("softmax")};
    fault_describe("%d cycles on %s", CYCLE_COUNT, app_api);
    cycle(&user, 4);
    const usage before = usage_now();
    cycle(&user, CYCLE_COUNT);
    expect_flat(&before);
}

static void memory_beyond_the_promise_is_tried(void **state)
{
    app user = {.place = *state};
    driver_disguise.promises_little = true;
    expect_ok(app_open_device(&user));
    driver_disguise.promises_little = false;
    fault_arm(FAULT_DEVICE_MEMORY, 2, true); /* after the VkBuffer, its memory */
    expect_error(app_create_buffer(&user), AK_ERROR_OUT_OF_MEMORY, "promises only 1024 bytes");
    fault_disarm();
    expect_ok(app_create_buffer(&user));
    app_release(&user.own, NULL);
}

int run_memory_tests(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(memory_is_flat_over_calls),
        scratch_test(memory_is_flat_over_devices),
    };
    const struct CMUnitTest vulkan_tests[] = {scratch_test(memory_beyond_the_promise_is_tried)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (strcmp(app_api, "vulkan") == 0 ? cmocka_run_group_tests(vulkan_tests, NULL, NULL) : 0);
}
