/* The devices that a command works on, and the variants that each can run. */
#ifndef HOST_FLEET_FLEET_H
#define HOST_FLEET_FLEET_H

#include "support/failure.h"

#include <attnkit/attnkit.h>

typedef struct fleet_device {
    ak_device_info info;
    ak_device *device; /* NULL until fleet_open_device succeeds */
    ak_stream *stream;
    char trouble[512]; /* why it is no longer used; "" while it works */
} fleet_device;

/* One variant on one device. */
typedef struct target {
    fleet_device *on;
    const char *variant;
    unsigned operations;    /* the bit of each ak_operation that has this variant here */
    const char *off_reason; /* NULL when it can run */
} target;

typedef struct fleet {
    ak_context *context;
    fleet_device *devices;
    size_t device_count;
    target *targets; /* by device, fastest variant first */
    size_t target_count;
} fleet;

/* Opens the device and its stream, unless they are open. Each of these is a task. */
ak_status fleet_open_device(ak_context *context, fleet_device *member);
void fleet_close_device(fleet_device *member);

void fleet_free(fleet *group);

/* Whether the device can run any of the variants asked for. */
bool fleet_device_has_target(const fleet *group, const fleet_device *member);

bool target_runs(const target *where, ak_operation id);
bool device_is_software(const ak_device_info *info);

/* It stands for somebody else's kernel or files, and has only its strings and its kind. */
bool device_is_foreign(const ak_device_info *info);

/* "vulkan" or "opencl", or the id of a foreign one. */
const char *device_backend(const ak_device_info *info);

exit_status exit_status_of(ak_status status);

#endif
