/* The application's own OpenCL context, buffer, queue and events. */
#include "backend/opencl/objects.h"

#include <attnkit/opencl.h>

#include "device/handles.h"
#include "faults/scenario.h"

static ak_status on_slice(void *user, cl_event slice_end)
{
    (void)user, (void)slice_end;
    return AK_OK;
}

static ak_status import_objects(app *self)
{
    cl_context context = NULL;
    cl_device_id device = NULL;
    cl_mem memory = NULL;
    ak_opencl_stream_params params = {
        .struct_size = sizeof params, .slice_us = 1, .on_slice = on_slice};
    STEP(ak_opencl_device_get_handles(self->lender.device, &context, &device));
    STEP(ak_opencl_buffer_get_memory(self->lender.buffer, &memory));
    STEP(ak_opencl_stream_get_queue(self->lender.stream, &params.queue));
    if (!self->own.device)
        STEP(ak_opencl_device_import(self->own.context, context, device, &self->own.device));
    app_tell(self, "%s\n", self->own.device->handle->identity);
    STEP(ak_opencl_buffer_wrap(self->own.device, memory, &self->own.buffer));
    STEP(ak_opencl_stream_import(self->own.device, &params, &self->own.stream));
    return AK_OK;
}

ak_status scenario_import_opencl(app *self)
{
    cl_event event = NULL;
    AK_TRY(import_objects(self));
    STEP(ak_buffer_write(self->own.buffer, 0, workload_start(), WORKLOAD_BYTES));
    AK_TRY(app_plan(self));
    for (int call = 0; call < 2; call++)
        STEP(self->work->run(self->own.stream, self->own.plans, self->own.buffer));
    STEP(ak_opencl_stream_get_event(self->own.stream, &event));
    const ak_status status = ak_opencl_stream_wait_events(self->own.stream, 1, &event);
    self->own.device->handle->cl->clReleaseEvent(event);
    AK_TRY(status);
    STEP(ak_stream_finish(self->own.stream));
    return app_check_answer(self);
}
