/* threads vulkan|opencl DIRECTORY
 *
 * Eight threads share a context, a device and a plan, for ThreadSanitizer to watch. Nothing stands
 * between the library and the driver here, and the threads meet only at barriers, since any other
 * lock could hide a race. The cache and the tuning go in DIRECTORY, which starts empty. */
#include <attnkit/tuning.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "faults/workload.h"

enum {
    THREAD_COUNT = 8,
    ROUND_COUNT = 6
};

#define CHECK(call) check((call) == AK_OK, #call)

static struct shared {
    const char *api;
    char tuning_path[4096];
    pthread_barrier_t barrier;
    ak_context *context;
    ak_device *device;
    ak_plan *plans[WORKLOAD_MAX_PLANS];
} shared;

static void check(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s failed: %s\n", what, ak_last_error());
    _Exit(1);
}

static void compute(ak_device *device, const workload *work, ak_plan *const *plans)
{
    const ak_buffer_params params = {.struct_size = sizeof params,
                                     .flags = AK_BUFFER_MAPPABLE,
                                     .size_bytes = WORKLOAD_BYTES,
                                     .data = workload_start()};
    char contents[WORKLOAD_BYTES];
    void *mapping = NULL;
    ak_buffer *buffer = NULL;
    ak_stream *stream = NULL;
    CHECK(ak_buffer_create(device, &params, &buffer));
    CHECK(ak_stream_create(device, NULL, &stream));
    for (int call = 0; call < 4; call++) {
        CHECK(work->run(stream, plans, buffer));
        CHECK(ak_stream_submit(stream));
    }
    CHECK(ak_stream_finish(stream));
    CHECK(ak_buffer_read(buffer, 0, contents, sizeof contents));
    CHECK(ak_buffer_map(buffer, &mapping));
    check(workload_is_right(work, contents) && workload_is_right(work, mapping), "the answer");
    CHECK(ak_buffer_unmap(buffer));
    ak_stream_destroy(stream);
    ak_buffer_destroy(buffer);
}

static void plan_and_compute(ak_device *device, const char *name)
{
    const workload *work = workload_named(name);
    ak_plan *plans[WORKLOAD_MAX_PLANS] = {NULL};
    CHECK(work->plan(device, plans));
    compute(device, work, plans);
    ak_plan_destroy(plans[0]);
}

/* ---- What the threads take turns at ---- */

static void run_the_shared_plan(void)
{
    compute(shared.device, workload_named("attention"), shared.plans);
}

static void plan_softmax(void)
{
    plan_and_compute(shared.device, "softmax");
}

static void plan_kv_append(void)
{
    plan_and_compute(shared.device, "kv-append");
}

/* The first time, this loads the other API. */
static void list_devices(void)
{
    uint32_t count = 0, best = 0;
    ak_device_info info = {.struct_size = sizeof info};
    ak_variant_info variant = {.struct_size = sizeof variant};
    CHECK(ak_device_get_info(shared.device, &info));
    CHECK(ak_context_count_devices(shared.context, &count));
    for (uint32_t index = 0; index < count; index++) {
        CHECK(ak_context_get_device_info(shared.context, index, &info));
        CHECK(ak_context_get_variant_info(shared.context, index, AK_OP_ATTENTION, 0, &variant));
    }
    CHECK(ak_context_select_devices(shared.context, "auto", &best, 1, &count));
}

static void read_accounts(void)
{
    ak_device_stats stats = {.struct_size = sizeof stats};
    ak_device_info info = {.struct_size = sizeof info};
    ak_cache_info cache = {.struct_size = sizeof cache};
    CHECK(ak_device_get_info(shared.device, &info));
    CHECK(ak_device_get_stats(shared.device, &stats));
    CHECK(ak_device_reset_peak(shared.device));
    CHECK(ak_cache_get_info(shared.context, &cache));
}

static void tune(void)
{
    ak_candidate_list *list = NULL;
    CHECK(ak_candidate_list_create(shared.plans[0], &list));
    ak_candidate_list_destroy(list);
    CHECK(ak_tuning_save(shared.plans[0], shared.tuning_path));
}

static void open_another_device(void)
{
    ak_device *device = NULL;
    CHECK(ak_device_open(shared.context, shared.api, &device));
    plan_and_compute(device, "kv-append");
    ak_device_close(device);
}

static void create_another_context(void)
{
    ak_context *context = NULL;
    CHECK(ak_context_create(NULL, &context));
    ak_context_destroy(context);
}

/* In a round, two threads have each task. After it, all of them run the shared plan. */
static void *take_turns(void *user)
{
    static void (*const tasks[])(void) = {
        list_devices, plan_softmax,   read_accounts,       tune,
        list_devices, plan_kv_append, open_another_device, create_another_context};
    const size_t task_count = sizeof tasks / sizeof *tasks;
    for (size_t round = 0; round < ROUND_COUNT; round++) {
        pthread_barrier_wait(&shared.barrier);
        tasks[((size_t)user / 2 + round * 3) % task_count]();
        run_the_shared_plan();
    }
    return NULL;
}

int main(int count, char **arguments)
{
    if (count != 3) {
        fprintf(stderr, "usage: %s vulkan|opencl DIRECTORY\n", arguments[0]);
        return 2;
    }
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE,
                                      .cache_dir = arguments[2]};
    shared.api = arguments[1];
    snprintf(shared.tuning_path, sizeof shared.tuning_path, "%s/tuning.json", arguments[2]);
    CHECK(ak_context_create(&params, &shared.context));
    CHECK(ak_device_open(shared.context, shared.api, &shared.device));
    CHECK(workload_named("attention")->plan(shared.device, shared.plans));

    pthread_t threads[THREAD_COUNT];
    pthread_barrier_init(&shared.barrier, NULL, THREAD_COUNT);
    for (size_t index = 0; index < THREAD_COUNT; index++)
        check(pthread_create(&threads[index], NULL, take_turns, (void *)index) == 0, "a thread");
    for (size_t index = 0; index < THREAD_COUNT; index++)
        pthread_join(threads[index], NULL);

    ak_device_stats stats = {.struct_size = sizeof stats};
    CHECK(ak_device_get_stats(shared.device, &stats));
    check(stats.allocated_bytes == 0, "the account of memory");
    ak_plan_destroy(shared.plans[0]);
    ak_device_close(shared.device);
    ak_context_destroy(shared.context);
    printf("%d threads agree on %s\n", THREAD_COUNT, shared.api);
    return 0;
}
