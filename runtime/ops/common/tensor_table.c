/* Checks the tensors of a call against each other. */
#include <inttypes.h>
#include <string.h>

#include "ops/common/tensor.h"

typedef struct table_check {
    const ak_plan *plan;
    ak_axis *axes;
    const ak_checked_tensor *leader; /* the first tensor that has "..." */
    uint32_t leading_count;
} table_check;

/* Finds the axis that `*list` starts with, and moves on to the next. */
static ak_axis *take_axis(ak_axis *axis, const char **list)
{
    const char *name = *list;
    size_t length = 0;
    while (name[length] != ',' && name[length] != ')')
        length++;
    *list += length + strlen(", ");
    while (axis->name &&
           (*axis->name != *name || strncmp(axis->name, name, length) != 0 || axis->name[length]))
        axis++;
    return axis;
}

static ak_status check_axis(const ak_checked_tensor *checked, uint32_t index, ak_axis *axis)
{
    const int64_t size = checked->tensor.sizes[index];
    if (!axis->name)
        return ak_fail(AK_ERROR_INVALID, "the operation lacks a rule for axis %u of %s", index,
                       checked->name);
    if (axis->source)
        AK_TRY(ak_tensor_expect_size(checked, index, axis->what, axis->size, axis->source));
    else if (size > axis->size)
        return ak_fail(AK_ERROR_INVALID,
                       "%s has %s %" PRId64 " (axis %u); the plan allows at most %" PRId64,
                       checked->name, axis->what, size, index, axis->size);
    if (!axis->is_settled)
        *axis = (ak_axis){axis->name, axis->what, size, checked->name, true};
    return AK_OK;
}

static ak_status check_shaped(table_check *check, const ak_tensor_row *row,
                              ak_checked_tensor *checked)
{
    const bool is_open = row->axes[1] == '.';
    const char *list = row->axes + strlen(is_open ? "(..., " : "(");
    uint32_t named_count = 1;
    for (const char *at = list; *at; at++)
        named_count += *at == ',';
    const bool leads = is_open && !check->leader;
    const uint32_t rank = named_count + (is_open ? check->leading_count : 0);
    AK_TRY(ak_tensor_check(check->plan->device, row, rank, leads ? AK_MAX_RANK : rank, checked));
    const uint32_t leading_count = (uint32_t)checked->tensor.rank - named_count;
    if (leads) {
        check->leader = checked;
        check->leading_count = leading_count;
    }
    for (uint32_t index = 0; is_open && index < leading_count; index++)
        AK_TRY(ak_tensor_expect_size(checked, index, "size", check->leader->tensor.sizes[index],
                                     check->leader->name));
    for (uint32_t index = leading_count; index < checked->tensor.rank; index++)
        AK_TRY(check_axis(checked, index, take_axis(check->axes, &list)));
    return AK_OK;
}

static ak_status check_row(table_check *check, const ak_tensor_row *row, ak_checked_tensor *checked)
{
    *checked = (ak_checked_tensor){.name = row->name};
    if (row->use & AK_WORKSPACE)
        return ak_workspace_check(check->plan, row->given, checked);
    if (row->refusal && row->given)
        return ak_fail(AK_ERROR_INVALID, "%s is given, but %s", row->name, row->refusal);
    if (!row->name || row->refusal || (!row->given && row->use & AK_OPTIONAL))
        return AK_OK;
    if (!row->given && row->demand)
        return ak_fail(AK_ERROR_INVALID, "%s is NULL, but %s", row->name, row->demand);
    return row->axes ? check_shaped(check, row, checked)
                     : ak_tensor_check(check->plan->device, row, 0, AK_MAX_RANK, checked);
}

static bool is_same_view(const ak_checked_tensor *one, const ak_checked_tensor *other)
{
    const ak_operand first = ak_tensor_outer_operand(one);
    const ak_operand second = ak_tensor_outer_operand(other);
    return memcmp(&first, &second, sizeof first) == 0;
}

ak_status ak_tensors_check(const ak_plan *plan, const ak_tensor_row *rows, uint32_t count,
                           ak_axis *axes, ak_checked_tensor *checked)
{
    table_check check = {.plan = plan, .axes = axes};
    for (uint32_t index = 0; index < count; index++)
        AK_TRY(check_row(&check, &rows[index], &checked[index]));
    for (uint32_t index = 0; index < count; index++) {
        const bool is_written = rows[index].use & AK_OUTPUT && checked[index].extent_bytes;
        for (uint32_t other = 0; other < count && is_written; other++)
            if (!(rows[index].replaces >> other & 1 &&
                  is_same_view(&checked[index], &checked[other])))
                AK_TRY(ak_tensor_expect_apart(&checked[index], &checked[other]));
    }
    return AK_OK;
}
