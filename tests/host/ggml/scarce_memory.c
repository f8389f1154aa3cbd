/* Loaded before the library, it makes the first FAILED_PLANS plans of attention run out of memory.
 */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <attnkit/attnkit.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

ak_status ak_attention_plan(ak_device *device, const ak_attention_desc *desc,
                            const ak_plan_options *options, ak_plan **plan)
{
    static int attempts;
    (void)fputs("an attempt to plan\n", stderr);
    if (attempts++ < FAILED_PLANS) {
        const ak_buffer_params too_large = {sizeof too_large, 0, UINT64_MAX, NULL};
        ak_buffer *buffer = NULL;
        return ak_buffer_create(device, &too_large, &buffer);
    }
    __typeof__(ak_attention_plan) *real = dlsym(RTLD_NEXT, "ak_attention_plan");
    return real(device, desc, options, plan);
}
