/* Batched matrix products for baselines: CLBlast's on OpenCL, and the library's own on Vulkan. */
#ifndef HOST_TIMING_PRODUCT_H
#define HOST_TIMING_PRODUCT_H

#include "fleet/fleet.h"

#include <attnkit/matmul.h>

/* Dense tensors of rank 3, each at the start of its buffer: CLBlast gets offsets wrong. */
typedef struct product {
    ak_matmul_desc desc;
    ak_tensor a, b, out;
    ak_plan *plan; /* NULL for CLBlast */
} product;

/* CLBlast sums half products in half, so it is given f32. */
ak_dtype product_dtype(const fleet_device *on, ak_dtype wanted);

/* Needs only `desc`. AK_ERROR_UNSUPPORTED when CLBlast is missing. Appends to `name` what will do
 * the work, unless it is NULL. */
ak_status product_open(product *one, const fleet_device *on, char *name, size_t name_bytes);
void product_close(product *one);

ak_status product_record(const product *one, ak_stream *stream);

/* Runs calls that include CLBlast's products, and gives the device's time from the start of the
 * first to the end of the last. */
ak_status product_time_with_clblast(ak_stream *stream,
                                    ak_status (*record)(void *user, ak_stream *stream, size_t call),
                                    void *user, size_t call_count, double *seconds);

/* Releases the programs that CLBlast keeps. Call it before closing a device. */
void product_forget_programs(void);

#endif
