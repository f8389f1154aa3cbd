#include "properties/scatter.h"

#include "ops/attention/attention.h"

/* Kernels take their fast paths only when every row is aligned, so faults hide where all are but
 * one. */
typedef enum alignment {
    ALL_ALIGNED,
    ONE_UNALIGNED,
    NONE_ALIGNED
} alignment;

static int64_t draw_gap(dice *source, const array *tensor, bool is_aligned)
{
    int64_t unit = element_type_of(tensor->dtype)->block_elements;
    if (one_in(source, 2)) {
        return 0;
    }
    return unit > 1 || is_aligned ? (unit > 1 ? unit : 16) * roll(source, 1, 2)
                                  : roll(source, 1, 9);
}

/* Stores the outer axes in any order, with a gap after each. */
static void draw_strides(dice *source, bool is_aligned, array *tensor)
{
    int order[AK_MAX_RANK] = {0};
    int outer_count = tensor->rank - 1;
    for (int axis = 0; axis < outer_count; axis++) {
        int other = (int)roll(source, 0, axis);
        order[axis] = order[other];
        order[other] = axis;
    }
    int64_t extent = array_width(tensor);
    for (int place = 0; place < outer_count; place++) {
        extent += draw_gap(source, tensor, is_aligned);
        tensor->strides[order[place]] = extent;
        extent *= tensor->sizes[order[place]];
    }
    tensor->size_bytes = (size_t)element_bytes(tensor->dtype, extent);
}

/* Lengths and page tables are filled as they are defined, and stay dense. */
static bool can_move(const problem *subject, int slot)
{
    const array *tensor = &subject->tensors[slot];
    return tensor->size_bytes > 0 && tensor->dtype != AK_I32 &&
           !(subject->operation->slots[slot].flags & SLOT_OPAQUE);
}

static void lay_out(dice *source, problem *subject)
{
    int present[MAX_SLOTS] = {0};
    int count = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        present[count] = slot;
        count += problem_has(subject, slot);
    }
    alignment style = (alignment)roll(source, ALL_ALIGNED, NONE_ALIGNED);
    int odd_slot = present[roll(source, 0, count - 1)];
    subject->placement.misaligned = style == NONE_ALIGNED && one_in(source, 3);
    for (int index = 0; index < count; index++) {
        int slot = present[index];
        bool is_aligned = style == ALL_ALIGNED || (style == ONE_UNALIGNED && slot != odd_slot);
        int64_t shift =
            is_aligned || one_in(source, 2) ? 16 * roll(source, 0, 3) : roll_size(source, 1, 63);
        subject->placement.shifts[slot] = (uint8_t)shift;
        if (can_move(subject, slot)) {
            draw_strides(source, is_aligned, &subject->tensors[slot]);
        }
    }
}

/* The first sequence, or page, may hold junk where the others hold keys. So do spare rows. */
static bool can_broadcast(const test_case *row, const problem *subject, int slot, int axis)
{
    bool is_cache = subject->operation->slots == attention_slots &&
                    (slot == ATTENTION_K || slot == ATTENTION_V);
    bool is_ragged =
        problem_has(subject, ATTENTION_KV_LENS) || problem_has(subject, ATTENTION_PAGE_TABLE);
    return can_move(subject, slot) && !problem_has_output(subject, slot) &&
           !(subject->options.in_place && slot == 0) &&
           !(axis == 0 && ((is_cache && is_ragged) || row->spare_rows));
}

static void broadcast_inputs(const test_case *row, dice *source, problem *subject)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        for (int axis = 0; axis < subject->tensors[slot].rank - 1; axis++) {
            if (can_broadcast(row, subject, slot, axis) && one_in(source, 4)) {
                subject->tensors[slot].strides[axis] = 0;
            }
        }
    }
}

/* Every round makes the same draws. Broadcasts come after the filling, which writes every row. */
static bool fill_scattered(const test_case *row, uint64_t key, int round, problem *subject)
{
    const scattered_case *scattered = (const scattered_case *)row;
    dice source = scattered->layout;
    lay_out(&source, subject);
    for (int slot = 1; slot < MAX_SLOTS && subject->options.in_place; slot++) {
        if (problem_has_output(subject, slot)) {
            subject->tensors[slot] = subject->tensors[0];
            subject->tensors[slot].data = NULL;
        }
    }
    bool filled = scattered->plain->fill(row, key, round, subject);
    if (one_in(&source, 4)) {
        broadcast_inputs(row, &source, subject);
    }
    return filled;
}

void scatter_case(const test_case *row, dice *source, scattered_case *scattered)
{
    *scattered = (scattered_case){.row = *row,
                                  .builder = *row->builder,
                                  .plain = row->builder,
                                  .layout = {.key = roll_bits(source)}};
    scattered->builder.fill = fill_scattered;
    scattered->row.builder = &scattered->builder;
}
