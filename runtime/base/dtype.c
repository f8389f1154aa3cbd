#include "base/dtype.h"

#include "base/arithmetic.h"
#include "base/status.h"

typedef struct dtype_row {
    const char *name;
    uint32_t block_elements;
    uint32_t block_bytes;
} dtype_row;

static const dtype_row *find_row(ak_dtype dtype)
{
    static const dtype_row rows[] = {
        [AK_F32] = {"f32", 1, 4},     [AK_F16] = {"f16", 1, 2},   [AK_BF16] = {"bf16", 1, 2},
        [AK_I32] = {"i32", 1, 4},     [AK_BOOL] = {"bool", 1, 1}, [AK_Q8_0] = {"q8_0", 32, 34},
        [AK_Q4_0] = {"q4_0", 32, 18},
    };
    return (size_t)dtype < AK_COUNT(rows) && rows[dtype].name ? &rows[dtype] : NULL;
}

const char *ak_dtype_name(ak_dtype dtype)
{
    const dtype_row *row = find_row(dtype);
    return row ? row->name : NULL;
}

uint64_t ak_dtype_bytes(ak_dtype dtype, uint64_t count)
{
    const dtype_row *row = find_row(dtype);
    return row ? ak_saturating_multiply(ak_divide_up(count, row->block_elements), row->block_bytes)
               : 0;
}
