/* An application that has imported its Vulkan device, and watches how the library uses its queue.
 */
#ifndef AK_TESTS_CLIENT_VULKAN_APP_H
#define AK_TESTS_CLIENT_VULKAN_APP_H

#include <attnkit/vulkan.h>

#include "client/rows.h"
#include "vulkan_engine.h"

enum {
    APP_RANGE_OFFSET = 48 /* of `data` in `memory` */
};

typedef struct vulkan_app {
    engine vulkan;
    VkDeviceCreateInfo create_info;
    ak_vulkan_device_params params;
    ak_context *context;
    ak_device *device;
    ak_plan *plan;
    ak_stream *stream;
    engine_buffer memory;
    rows *data;
    ak_buffer *buffer; /* wraps `data` */

    bool is_locked;
    int submit_count, unlocked_submit_count, barrier_count; /* the library's */
    char last_warning[512];
} vulkan_app;

extern vulkan_app app;

/* cmocka fixtures. Starting stops before the device is created. */
int app_start(void **state);
int app_stop(void **state);

/* Creates and imports the device, wraps `data` and plans the rows. */
void app_import(uint32_t feature_flags, ak_context_params context_params);

/* Destroys all that was made from the device, and closes it. */
void app_close_device(void);

/* Ends the engine's commands, runs them and shows their results to the host. */
void app_run_commands(void);

/* Runs the tests on each physical device that the library can use. */
int app_run_on_every_device(const struct CMUnitTest *tests, size_t count);

#endif
