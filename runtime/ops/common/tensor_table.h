/* Checks all the tensors of a call against a table. */
#ifndef AK_OPS_COMMON_TENSOR_TABLE_H
#define AK_OPS_COMMON_TENSOR_TABLE_H

#include "ops/common/tensor.h"

/* An axis, known by its letter in `ak_tensor_row.axes`. The first tensor to have an axis whose
 * `source` is NULL sets its size, which may be at most `size`. */
typedef struct ak_axis {
    char letter;
    const char *what;
    int64_t size;
    const char *source;
} ak_axis;

typedef struct ak_tensor_row {
    const char *name;
    const ak_tensor *given;
    const char *axes; /* one letter for each, such as "(N, V)" */
    uint32_t dtype;
    bool is_output;
    bool is_required;
    const char *refusal;  /* why it must be NULL in this call; NULL when it need not be */
    const char *replaces; /* the input of which this output may be the very same view */
} ak_tensor_row;

/* Fills `checked[0..count - 1]`. `checked[count]` is the workspace, already checked, and nothing
 * may overlap it or an output. `axes` ends with a zero letter. */
ak_status ak_tensor_table_check(const ak_device *device, const ak_tensor_row *rows, uint32_t count,
                                ak_axis *axes, ak_checked_tensor *checked);

#endif
