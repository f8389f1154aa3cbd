/* Mistakes in how a kernel reads or writes its tensors. */
#include "ops/attention/attention.h"
#include "ops/attention/reference_score.h"
#include "ops/softmax/softmax.h"
#include "verify/cause.h"

#include <math.h>
#include <string.h>

enum {
    TILE_SIZES = 10 /* 1 to 512 */
};

#define FAULT(idea, ...) ((idea)->beyond_options = true, SUSPECT(idea, __VA_ARGS__))

/* A factor nearer to 1 than this is not told apart from other errors. */
static const double least_factor_change = 0.01;

/* The head at `from` moves to where the usual mapping gives it KV head from % kv_head_count. */
static bool regroup_heads(submission *changed, array *tensor, int axis, attention_sizes sizes)
{
    if (!tensor->dtype || axis < 0 || tensor->sizes[axis] == 1) {
        return true;
    }
    array before = *tensor;
    if (!submission_own(changed, tensor, tensor->dtype)) {
        return false;
    }
    int64_t group_size = sizes.head_count / sizes.kv_head_count;
    int64_t run = axis == tensor->rank - 1 || tensor->strides[tensor->rank - 1] != 1
                      ? 1
                      : array_width(tensor);
    for (int64_t row = 0; row < array_row_count(tensor); row++) {
        for (int64_t column = 0; column < array_width(tensor); column += run) {
            int64_t indices[AK_MAX_RANK];
            array_row_indices(tensor, row, indices);
            indices[tensor->rank - 1] = column;
            int64_t from = array_offset(&before, before.rank, indices);
            indices[axis] = indices[axis] % sizes.kv_head_count * group_size +
                            indices[axis] / sizes.kv_head_count;
            memcpy(tensor->data +
                       element_bytes(tensor->dtype, array_offset(tensor, tensor->rank, indices)),
                   before.data + element_bytes(tensor->dtype, from),
                   (size_t)element_bytes(tensor->dtype, run));
        }
    }
    return true;
}

static bool interleave_heads(suspicion *idea, int variant)
{
    (void)variant;
    submission *changed = &idea->changed;
    array *inputs = changed->subject.tensors;
    if (!is_attention(&changed->subject)) {
        return false;
    }
    attention_sizes sizes = attention_sizes_of(&changed->subject);
    const struct {
        array *tensor;
        int axis;
    } by_head[] = {{&inputs[ATTENTION_Q], 1},
                   {&inputs[ATTENTION_DOUT], 1},
                   {&inputs[ATTENTION_MASK], inputs[ATTENTION_MASK].rank - 3},
                   {&inputs[ATTENTION_SINKS], 0},
                   {&inputs[ATTENTION_ALIBI_SLOPES], 0},
                   {&changed->results[ATTENTION_OUT], 1},
                   {&changed->results[ATTENTION_LSE], changed->results[ATTENTION_LSE].rank - 2},
                   {&changed->results[ATTENTION_DQ], 1},
                   {&changed->results[ATTENTION_DSINKS], 0}};
    bool applies = sizes.kv_head_count > 1 && sizes.kv_head_count < sizes.head_count;
    for (size_t index = 0; applies && index < COUNT_OF(by_head); index++) {
        applies = regroup_heads(changed, by_head[index].tensor, by_head[index].axis, sizes);
    }
    return applies &&
           FAULT(idea,
                 "the other head mapping: query head h reads KV head h %% %d (repeat) instead of h "
                 "/ %d (repeat_interleave)",
                 (int)sizes.kv_head_count, (int)(sizes.head_count / sizes.kv_head_count));
}

typedef enum mask_mistake {
    MASK_INVERTED,
    MASK_MISREAD, /* boolean for additive, or the reverse */
    MASK_MISTAKES
} mask_mistake;

/* The additive value that the mistake makes of an element. */
static double misread(mask_mistake mistake, bool is_boolean, double value)
{
    static const double hiding_value = -1e4;
    if (mistake == MASK_MISREAD) {
        return is_boolean ? value : (value != 0 ? 0 : -INFINITY);
    }
    return (is_boolean ? value != 0 : value > hiding_value * (1 - 0x1p-7)) ? -INFINITY : 0;
}

static bool change_mask(suspicion *idea, int variant)
{
    int slot = operation_find_slot(idea->changed.subject.operation, "mask");
    array *mask = slot < 0 ? NULL : &idea->changed.subject.tensors[slot];
    bool is_boolean = mask && mask->dtype == AK_BOOL;
    if (!mask || !mask->dtype || !submission_own(&idea->changed, mask, AK_F32)) {
        return false;
    }
    for (int64_t offset = 0; offset < array_row_count(mask) * array_width(mask); offset++) {
        array_set(mask, offset,
                  misread((mask_mistake)variant, is_boolean, array_get(mask, offset)));
    }
    if (variant == MASK_INVERTED) {
        return FAULT(idea, "the mask is inverted: here %s attends, and in the result it hides",
                     is_boolean ? "true" : "0");
    }
    return FAULT(
        idea, "%s",
        is_boolean
            ? "the boolean mask is added to the scores as 0 and 1"
            : "the mask is used as boolean, but a floating mask is additive: save it as bool");
}

static bool ignore_input(suspicion *idea, int variant)
{
    static const char *const names[] = {"mask", "kv_lens", "sinks", "alibi_slopes", "state"};
    problem *subject = &idea->changed.subject;
    int slot = operation_find_slot(subject->operation, names[variant]);
    if (slot < 0 || !problem_has(subject, slot)) {
        return false;
    }
    subject->tensors[slot] = (array){0};
    return FAULT(idea, "the tensor %s is ignored", names[variant]);
}

/* Keeps the shape and the storage, but has `axis` and the next one nest the other way round. */
static bool nest_other_way(array *tensor, int axis)
{
    int outer = tensor->strides[axis] > tensor->strides[axis + 1] ? axis : axis + 1;
    int inner = 2 * axis + 1 - outer;
    tensor->strides[outer] = tensor->strides[inner];
    tensor->strides[inner] *= tensor->sizes[outer];
    return tensor->sizes[axis] > 1 && tensor->sizes[axis + 1] > 1;
}

static bool misplace_heads(suspicion *idea, int variant)
{
    static const char *const subjects[] = {"out is written", "every tensor is addressed",
                                           "the inputs are read"};
    problem *subject = &idea->changed.subject;
    if (!is_attention(subject) || subject->options.layout == LAYOUT_THD) {
        return false;
    }
    bool differs = false;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        unsigned flags = subject->operation->slots[slot].flags;
        bool chosen[] = {slot == ATTENTION_OUT || slot == ATTENTION_DOUT, true,
                         !(flags & SLOT_OUTPUT)};
        if (chosen[variant] && (flags & SLOT_FOLLOWS_LAYOUT) && problem_has(subject, slot)) {
            differs |= nest_other_way(&subject->tensors[slot], 1);
        }
    }
    bool heads_first = subject->options.layout == LAYOUT_BHSD;
    const int64_t *sizes = subject->tensors[ATTENTION_Q].sizes;
    if (variant == 0 && sizes[1] == sizes[2] && !subject->options.out_layout.set) {
        subject->options.out_layout =
            (optional_integer){true, heads_first ? LAYOUT_BSHD : LAYOUT_BHSD};
    } else {
        idea->beyond_options = true;
    }
    return differs &&
           SUSPECT(idea,
                   "the layout is swapped: %s as %s, like a reshape where a transpose belongs",
                   subjects[variant], heads_first ? "bshd" : "bhsd");
}

static bool is_lse(const suspicion *idea)
{
    return is_attention(&idea->changed.subject) && idea->slot == ATTENTION_LSE;
}

static bool transpose_lse(suspicion *idea, int variant)
{
    (void)variant;
    array *lse = &idea->changed.subject.tensors[idea->slot];
    return is_lse(idea) && nest_other_way(lse, lse->rank - 2) &&
           FAULT(idea, "the layout of the LSE is swapped: its queries come before its heads");
}

static int64_t count_dropped_keys(const problem *subject, int64_t tile)
{
    int64_t count = 0;
    for (int64_t index = 0; tile > 0 && index < attention_sizes_of(subject).batch; index++) {
        int64_t kv_len = attention_sequence(subject, index).kv_len;
        count += kv_len > 0 ? (kv_len - 1) % tile + 1 : 0;
    }
    return count;
}

static bool drop_last_tile(suspicion *idea, int variant)
{
    problem *subject = &idea->changed.subject;
    int64_t tile = INT64_C(1) << variant / 2;
    bool only_partial = variant % 2;
    if (!is_attention(subject) || tile >= attention_sizes_of(subject).kv_capacity ||
        (only_partial && attention_sizes_of(subject).batch == 1)) {
        return false;
    }
    subject->options.lost_tile = (lost_tile){(int32_t)tile, only_partial};
    int64_t count = count_dropped_keys(subject, tile);
    if (!only_partial && count == count_dropped_keys(subject, tile / 2)) {
        return false;
    }
    if (tile == 1) {
        return FAULT(idea, "the last tile is dropped, or just the last key");
    }
    return FAULT(idea,
                 "the last tile is dropped: the keys after the last multiple of %d are never read",
                 (int)tile);
}

static bool swap_logarithm(suspicion *idea, int variant)
{
    (void)variant;
    problem *subject = &idea->changed.subject;
    if (subject->operation->slots != softmax_operation.slots) {
        return false;
    }
    const operation *other =
        softmax_is_logarithmic(subject) ? &softmax_operation : &log_softmax_operation;
    subject->operation = subject->operation->forward ? other->backward : other;
    return FAULT(idea, "the result is that of %s", other->name);
}

static bool change_lse_base(suspicion *idea, int variant)
{
    (void)variant;
    idea->changed.factors[idea->slot] *= LOG2_OF_E;
    return is_lse(idea) &&
           FAULT(idea, "a base-2 LSE: multiply it by ln 2 for the natural logarithm");
}

static const char *explain_factor(const problem *subject, int slot, double factor)
{
    if (!is_attention(subject) || slot < ATTENTION_DQ) {
        return "";
    }
    attention_sizes sizes = attention_sizes_of(subject);
    double scale = attention_scale(subject);
    const struct {
        double factor;
        const char *meaning;
    } known[] = {{(double)sizes.kv_head_count / (double)sizes.head_count,
                  ": a group's heads are averaged instead of summed"},
                 {1 / scale, ": the scale is missing from it"},
                 {scale, ": the scale is applied to it twice"}};
    for (size_t index = slot == ATTENTION_DQ; index < COUNT_OF(known); index++) {
        if (fabs(factor / known[index].factor - 1) < least_factor_change) {
            return known[index].meaning;
        }
    }
    return "";
}

static bool divide_by_factor(suspicion *idea, int variant)
{
    (void)variant;
    const problem *subject = &idea->changed.subject;
    double factor = idea->evidence->factor;
    idea->changed.factors[idea->slot] *= factor;
    return isnormal(factor) && fabs(factor - 1) > least_factor_change &&
           FAULT(idea, "%s is %.4g times the right values%s",
                 subject->operation->slots[idea->slot].name, factor,
                 explain_factor(subject, idea->slot, factor));
}

const cause tensor_causes[] = {
    {"head-mapping", CAUSE_COMMON, 1, interleave_heads},
    {"mask", CAUSE_COMMON, 1, change_mask},
    {"mask", CAUSE_RARE, MASK_MISTAKES, change_mask},
    {"ignored-input", CAUSE_RARE, 5, ignore_input},
    {"layout", CAUSE_RARE, 3, misplace_heads},
    {"layout", CAUSE_RARE, 1, transpose_lse},
    {"last-tile", CAUSE_RARE, 2 * TILE_SIZES, drop_last_tile},
    {"operation", CAUSE_RARE, 1, swap_logarithm},
    {"lse-base", CAUSE_FACTOR, 1, change_lse_base},
    {"factor", CAUSE_FACTOR, 1, divide_by_factor},
    {0},
};
