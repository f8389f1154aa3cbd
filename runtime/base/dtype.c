#include "base/dtype.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/formats/table.h"

#define CHECK_FORMAT(dtype, name)                                       \
    _Static_assert(name##_elements % 8 == 0 && name##_bytes % 2 == 0 && \
                       name##_bytes <= AK_MAX_BLOCK_BYTES,              \
                   #name "'s block does not fit");
EACH_FORMAT(CHECK_FORMAT)

#define FORMAT_ROW(dtype, name) [dtype] = {#name, name##_elements, name##_bytes, name##_put},

const ak_dtype_row *ak_dtype_row_of(uint32_t dtype)
{
    static const ak_dtype_row rows[] = {{NULL, 1, 0, NULL},
                                        [AK_F32] = {"f32", 1, 4, NULL},
                                        [AK_F16] = {"f16", 1, 2, NULL},
                                        [AK_BF16] = {"bf16", 1, 2, NULL},
                                        [AK_I32] = {"i32", 1, 4, NULL},
                                        [AK_BOOL] = {"bool", 1, 1, NULL},
                                        EACH_FORMAT(FORMAT_ROW)};
    return &rows[dtype < AK_COUNT(rows) && rows[dtype].name ? dtype : 0];
}

const char *ak_dtype_name(ak_dtype dtype)
{
    return ak_dtype_row_of(dtype)->name;
}

uint64_t ak_dtype_bytes(ak_dtype dtype, uint64_t count)
{
    const ak_dtype_row *row = ak_dtype_row_of(dtype);
    return ak_saturating_multiply(ak_divide_up(count, row->block_elements), row->block_bytes);
}
