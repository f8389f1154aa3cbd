#include "ops/common/tensor_table.h"

#include <inttypes.h>
#include <string.h>

static ak_status check_axis(const ak_checked_tensor *checked, uint32_t index, ak_axis *axis)
{
    const int64_t size = checked->tensor.sizes[index];
    if (axis->source)
        return ak_tensor_expect_size(checked, index, axis->what, axis->size, axis->source);
    if (size > axis->size)
        return ak_fail(AK_ERROR_INVALID,
                       "%s has %s %" PRId64 " (axis %u); the plan allows at most %" PRId64,
                       checked->name, axis->what, size, index, axis->size);
    axis->size = size;
    axis->source = checked->name;
    return AK_OK;
}

static ak_status check_row(const ak_device *device, const ak_tensor_row *row, ak_axis *axes,
                           ak_checked_tensor *checked)
{
    *checked = (ak_checked_tensor){.name = row->name};
    if (row->refusal && row->given)
        return ak_fail(AK_ERROR_INVALID, "%s is given, but %s", row->name, row->refusal);
    if (row->refusal || (!row->given && !row->is_required))
        return AK_OK;
    const uint32_t rank = (uint32_t)strlen(row->axes) / 3;
    const ak_tensor_rule rule = {row->name, row->axes, row->dtype, rank, row->is_output, false};
    AK_TRY(ak_tensor_check(device, &rule, row->given, checked));
    for (uint32_t index = 0; index < rank; index++)
        for (ak_axis *axis = axes; axis->letter; axis++)
            if (axis->letter == row->axes[3 * index + 1])
                AK_TRY(check_axis(checked, index, axis));
    return AK_OK;
}

static bool replaces(const ak_tensor_row *row, const ak_checked_tensor *output,
                     const ak_checked_tensor *other)
{
    const ak_operand first = ak_tensor_outer_operand(output);
    const ak_operand second = ak_tensor_outer_operand(other);
    return row->replaces && other->name && strcmp(row->replaces, other->name) == 0 &&
           memcmp(&first, &second, sizeof first) == 0;
}

ak_status ak_tensor_table_check(const ak_device *device, const ak_tensor_row *rows, uint32_t count,
                                ak_axis *axes, ak_checked_tensor *checked)
{
    for (uint32_t index = 0; index < count; index++)
        AK_TRY(check_row(device, &rows[index], axes, &checked[index]));
    for (uint32_t index = 0; index < count; index++) {
        AK_TRY(ak_tensor_expect_apart(&checked[count], &checked[index]));
        for (uint32_t other = 0; other < count && rows[index].is_output; other++)
            if (!replaces(&rows[index], &checked[index], &checked[other]))
                AK_TRY(ak_tensor_expect_apart(&checked[index], &checked[other]));
    }
    return AK_OK;
}
