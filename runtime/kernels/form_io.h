/* Loads and stores of a tensor that is in the program's DTYPE or in f32, as a launch's form says.
 */
#ifndef AK_KERNELS_FORM_IO_H
#define AK_KERNELS_FORM_IO_H

#include "runtime/kernels/scores.h"
#include "runtime/kernels/tile_shape.h"

FUNCTION uint form_dtype(uint form)
{
    return (form & FORM_F32) != 0u ? to_uint(DTYPE_F32) : to_uint(DTYPE);
}

FUNCTION uint form_bytes(uint form)
{
    return form_dtype(form) == DTYPE_F32 ? 4u : 2u;
}

FUNCTION float load_f32(uint64_t row, uint column)
{
    return load_element(row, column, DTYPE_F32);
}

/* Zeroes the elements at and past `end` of a vector that starts at `column`. */
FUNCTION float4 zero_from(float4 value, uint column, uint end)
{
    if (column + 4u <= end)
        return value;
    return make_float4(column < end ? value.x : 0.0f, column + 1u < end ? value.y : 0.0f,
                       column + 2u < end ? value.z : 0.0f, 0.0f);
}

FUNCTION float sum_of(float4 value)
{
    return (value.x + value.y) + (value.z + value.w);
}

#endif
