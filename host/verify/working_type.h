/* The type that somebody else's kernel worked in, which its files may not be saved in. */
#ifndef HOST_VERIFY_WORKING_TYPE_H
#define HOST_VERIFY_WORKING_TYPE_H

#include "files/tensor_set.h"

/* Whether a slot holds an input of that type. Masks, sinks and the like may be f32 in any kernel.
 */
bool is_in_working_type(const tensor_set *set, int slot);

/* The 16-bit type that the kernel seems to have worked in when the inputs are stored wider: the
 * output's, or one that holds the inputs and the output exactly. Otherwise 0. */
ak_dtype guess_working_type(const tensor_set *set, bool *inputs_are_exact);

/* Whether rounding to `dtype` leaves a dense tensor as it is. */
bool array_is_exact_in(const array *tensor, ak_dtype dtype);

#endif
