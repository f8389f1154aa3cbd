/* Buffers, plans and streams on a device. */
#include "faults/scenario.h"

static ak_status load_driver(app *self)
{
    uint32_t count = 0;
    AK_TRY(app_create_context(self));
    return ak_context_select_devices(self->own.context, app_api, NULL, 0, &count);
}

static ak_status prepare_lender(app *self)
{
    AK_TRY(app_create_buffer(self));
    AK_TRY(app_create_stream(self));
    self->lender = self->own;
    self->own = (app_handles){0};
    return app_create_context(self);
}

/* ---- Buffers ---- */

static ak_status load_discrete_gpu(app *self)
{
    driver_disguise.is_discrete = true;
    return load_driver(self);
}

static ak_status copy_and_map(app *self)
{
    char text[8] = "", *mapping = NULL;
    AK_TRY(app_create_buffer(self));
    STEP(ak_buffer_write(self->own.buffer, 0, "written", sizeof text));
    STEP(ak_buffer_map(self->own.buffer, (void **)&mapping));
    app_tell(self, "%.8s\n", mapping);
    memcpy(mapping, "mapped.", sizeof text);
    /* An unmapping that fails leaves the buffer mapped, and may be repeated. */
    if (ak_buffer_unmap(self->own.buffer) != AK_OK)
        STEP(ak_buffer_unmap(self->own.buffer));
    STEP(ak_buffer_read(self->own.buffer, 0, text, sizeof text));
    app_tell(self, "%.8s\n", text);
    /* It is destroyed while it is mapped. */
    STEP(ak_buffer_map(self->own.buffer, (void **)&mapping));
    return AK_OK;
}

/* ---- Streams ---- */

/* More submissions than a stream keeps in flight, so that the calls themselves wait. */
static ak_status run_in_slices(app *self)
{
    const ak_stream_params params = {.struct_size = sizeof params, .slice_us = 1};
    ak_stream_stats stats = {.struct_size = sizeof stats};
    AK_TRY(app_plan(self));
    AK_TRY(app_create_buffer(self));
    STEP(ak_stream_create(self->own.device, &params, &self->own.stream));
    for (int call = 0; call < 5; call++) {
        STEP(self->work->run(self->own.stream, self->own.plans, self->own.buffer));
        STEP(ak_stream_submit(self->own.stream));
    }
    STEP(ak_stream_get_stats(self->own.stream, &stats));
    if (stats.submission_count < 5)
        fault_complain("the calls were not submitted one by one");
    /* After a timeout, finishing may be repeated. */
    if (ak_stream_finish(self->own.stream) != AK_OK)
        STEP(ak_stream_finish(self->own.stream));
    return app_check_answer(self);
}

/* Whoever destroys the stream meets its unfinished work. */
static ak_status cancel_and_leave(app *self)
{
    AK_TRY(app_plan(self));
    AK_TRY(app_create_buffer(self));
    AK_TRY(app_create_stream(self));
    for (int call = 0; call < 2; call++) {
        STEP(self->work->run(self->own.stream, self->own.plans, self->own.buffer));
        STEP(ak_stream_submit(self->own.stream));
    }
    return ak_stream_cancel(self->own.stream);
}

/* ---- Tuning ---- */

static ak_status list_candidates(app *self)
{
    ak_candidate_list_info info = {.struct_size = sizeof info};
    AK_TRY(app_plan(self));
    STEP(ak_candidate_list_create(self->own.plans[0], &self->own.candidates));
    STEP(ak_candidate_list_get_info(self->own.candidates, &info));
    for (uint32_t index = 0; index < info.count; index++) {
        ak_plan_options options = {.struct_size = sizeof options};
        STEP(ak_candidate_list_get_options(self->own.candidates, index, &options));
        app_tell(self, "%s with %s\n", options.variant, options.tunables);
    }
    return AK_OK;
}

static ak_status create_ceiling(app *self)
{
    AK_TRY(app_open_device(self));
    STEP(ak_ceiling_create(self->own.device, AK_CEILING_F32, &self->own.ceiling));
    return AK_OK;
}

/* ---- Operations ---- */

/* The other scenarios have the faults of devices, buffers and streams. */
static ak_status plan_and_run(app *self)
{
    fault_pause();
    const bool is_ready = app_create_buffer(self) == AK_OK && app_create_stream(self) == AK_OK;
    fault_resume();
    assert_true(is_ready);
    return app_compute(self);
}

/* The forward plan has a scenario of its own. */
static ak_status build_forward_programs(app *self)
{
    ak_plan *plans[WORKLOAD_MAX_PLANS] = {NULL};
    AK_TRY(app_open_device(self));
    AK_TRY(workload_named("attention")->plan(self->own.device, plans));
    ak_plan_destroy(plans[0]);
    return AK_OK;
}

/* Operations differ only above the backends, and only on Vulkan do they have self-tests here. */
#define OPERATION(name, its_api)                                                                   \
    {                                                                                              \
        name, plan_and_run, load_driver, .workload = (name), .api = (its_api), .starts_cold = true \
    }

const scenario device_scenarios[] = {
    {.name = "buffers", copy_and_map, load_driver},
    {"staged-buffers", copy_and_map, load_discrete_gpu, .api = "vulkan"},
    {.name = "slices", run_in_slices, load_driver},
    {.name = "unfinished", cancel_and_leave, load_driver},
    {"candidates", list_candidates, load_driver, .workload = "attention"},
    {.name = "ceiling", create_ceiling, load_driver, .api = "vulkan"},
    {"import", scenario_import_vulkan, prepare_lender, .api = "vulkan"},
    {"import", scenario_import_opencl, prepare_lender, .api = "opencl"},
    OPERATION("attention", NULL),
    {"attention-backward", plan_and_run, load_driver, build_forward_programs,
     .workload = "attention-backward", .api = "vulkan", .starts_cold = true},
    OPERATION("kv-append", "vulkan"),
    OPERATION("linear-attention", "vulkan"),
    OPERATION("delta-rule", "vulkan"),
    OPERATION("softmax", NULL),
    OPERATION("softmax-backward", "vulkan"),
    OPERATION("matmul", "vulkan"),
    OPERATION("cross-entropy", "vulkan"),
    OPERATION("sample", "vulkan"),
    {.name = NULL},
};
