/* A device that is opened after fork() works, or fails at once. This process loads no driver, so
 * each test starts afresh in a child. */
#include <sys/wait.h>
#include <unistd.h>

#include "device/context.h"
#include "support/expect.h"

static const char *api;
static ak_context *context;

static bool holds_in_a_child(bool (*check)(void))
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(120);
        _exit(!check());
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool create_context(void)
{
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    return ak_context_create(&params, &context) == AK_OK;
}

static bool computes(void)
{
    ak_device *device = NULL;
    const bool works = create_context() && ak_device_open(context, api, &device) == AK_OK &&
                       ak_device_try_out(device) == AK_OK;
    ak_device_close(device);
    return works;
}

static bool is_refused(void)
{
    ak_device *device;
    return ak_device_open(context, api, &device) == AK_ERROR_UNSUPPORTED && !device &&
           strstr(ak_last_error(), "forked") && strstr(ak_last_error(), api);
}

static bool is_refused_in_a_new_context(void)
{
    return create_context() && is_refused();
}

static bool only_the_parent_computes(void)
{
    return computes() && holds_in_a_child(is_refused) &&
           holds_in_a_child(is_refused_in_a_new_context) && computes();
}

static bool both_compute(void)
{
    return create_context() && holds_in_a_child(computes) && computes();
}

static bool listing_is_refused(void)
{
    uint32_t count;
    return create_context() && ak_context_count_devices(context, &count) == AK_ERROR_UNSUPPORTED;
}

static bool only_the_parent_lists(void)
{
    uint32_t count;
    return create_context() && ak_context_count_devices(context, &count) == AK_OK &&
           holds_in_a_child(listing_is_refused);
}

static void a_fork_after_use_is_refused(void **state)
{
    api = *state;
    assert_true(holds_in_a_child(only_the_parent_computes));
}

static void a_fork_before_use_works(void **state)
{
    api = *state;
    assert_true(holds_in_a_child(both_compute));
}

static void a_child_is_not_told_that_there_are_no_devices(void **state)
{
    (void)state;
    assert_true(holds_in_a_child(only_the_parent_lists));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_fork_after_use_is_refused, "vulkan"),
        cmocka_unit_test_prestate(a_fork_after_use_is_refused, "opencl"),
        cmocka_unit_test_prestate(a_fork_before_use_works, "vulkan"),
        cmocka_unit_test_prestate(a_fork_before_use_works, "opencl"),
        cmocka_unit_test(a_child_is_not_told_that_there_are_no_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
