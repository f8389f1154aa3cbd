/* Small runs that planning makes on the device: layout probes and self-tests. */
#ifndef AK_OPS_COMMON_TRIAL_H
#define AK_OPS_COMMON_TRIAL_H

#include "ops/common/plan.h"

typedef ak_status (*ak_trial_launches)(const void *user, ak_buffer *buffer,
                                       const ak_launch_sink *sink);

/* Copies `memory` to a buffer, runs the launches that `emit` gives, and copies the buffer back. */
ak_status ak_trial_run(ak_device *device, ak_program *const *programs, void *memory,
                       size_t size_bytes, ak_trial_launches emit, const void *user);

/* Test data: multiples of 1/4 from -2 to 7/4, which every float type holds exactly. */
float ak_trial_value(uint32_t seed, uint32_t row, uint32_t column);

/* What a cache of any type holds in place of that. */
float ak_trial_stored_value(uint32_t dtype, uint32_t seed, uint32_t row, uint32_t column);

double ak_trial_dot(uint32_t seed, uint32_t row, uint32_t other_dtype, uint32_t other_seed,
                    uint32_t other_row, uint32_t width);

/* Writes such values as one row of any float or quantised type. */
void ak_trial_write_row(void *destination, uint32_t dtype, uint32_t seed, uint32_t row,
                        uint32_t width);

/* Writes a one-element mask that changes nothing into zeroed memory. */
void ak_trial_write_mask(void *destination, uint32_t mask_dtype);

/* AK_ERROR_SELF_TEST when element `index` of a float tensor is further than `limit` from
 * `expected`.
 */
ak_status ak_trial_expect(const void *tensor, uint32_t dtype, size_t index, double expected,
                          double limit);

#endif
