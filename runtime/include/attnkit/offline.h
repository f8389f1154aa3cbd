/* Planning for a device that is not there.
 *
 * An offline device answers from a record of what a real one's driver reports, and loads no driver.
 * Plans, buffers, streams and calls are made on it as on any other, under the context's profiles.
 * Nothing is built, self-tested or run: the callbacks are told what would be. Its buffers take no
 * memory and have no contents, so reading, writing or mapping one is AK_ERROR_UNSUPPORTED. */
#ifndef ATTNKIT_OFFLINE_H
#define ATTNKIT_OFFLINE_H

#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library fills these two. They and what they point to last until the callback returns. */
typedef struct ak_program_info {
    uint32_t struct_size;
    uint32_t index; /* among its plan's programs */
    uint32_t group_threads;
    uint32_t subgroup_size;    /* that it requires; 0: none */
    const char *name;          /* such as "attention-wmma" */
    const char *source;        /* exactly what is compiled: OpenCL C or GLSL with no #include */
    const char *build_options; /* for clBuildProgram; "" for Vulkan */
    const void *spirv;         /* NULL for OpenCL */
    uint64_t spirv_bytes;
} ak_program_info;

/* One program over `group_count` groups. A real stream may cut them into several dispatches. */
typedef struct ak_launch_info {
    uint32_t struct_size;
    uint32_t program_index;
    uint64_t group_count;
} ak_launch_info;

/* Either callback may be NULL. They must not call the library. */
typedef struct ak_offline_params {
    uint32_t struct_size;
    uint32_t flags;     /* none is defined */
    const char *record; /* a name from ak_offline_record_name, in any letter case */
    void (*on_program)(void *user, const ak_program_info *program); /* as a plan is made */
    void (*on_launch)(void *user, const ak_launch_info *launch);    /* as a call is recorded */
    void *user;
} ak_offline_params;

/* "gfx1151", "gfx1151-vulkan" and so on; NULL past the last. */
AK_API const char *ak_offline_record_name(uint32_t index);

AK_API ak_status ak_device_open_offline(ak_context *context, const ak_offline_params *params,
                                        ak_device **device);

#ifdef __cplusplus
}
#endif

#endif
