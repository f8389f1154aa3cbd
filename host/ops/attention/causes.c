/* The usual mistakes in attention: those that an option describes, then those in how a kernel reads
 * or writes its tensors. */
#include "ops/attention/attention.h"
#include "ops/attention/reference_score.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW_GUESSES = 4, /* below where the errors begin */
    WINDOW_POWERS = 12, /* 4 to 8,192 */
    TILE_SIZES = 10     /* 1 to 512 */
};

static bool swap_layout(suspicion *idea, int variant)
{
    (void)variant;
    problem_options options = idea->changed.subject.options;
    if (options.layout == LAYOUT_THD) {
        return false;
    }
    options.layout = options.layout == LAYOUT_BHSD ? LAYOUT_BSHD : LAYOUT_BHSD;
    options.layout_given = true;
    return suspicion_read_again(idea, options) &&
           SUSPECT(idea, "the layout is swapped: the tensors are %s", layout_name(options.layout));
}

static bool change_causal(suspicion *idea, int variant)
{
    option_value *own = idea->changed.subject.options.own;
    if (variant == 1 && (own[ATTENTION_CAUSAL].set || own[ATTENTION_OFFSET].set)) {
        return false;
    }
    own[ATTENTION_CAUSAL].set = !own[ATTENTION_CAUSAL].set;
    if (variant == 1) {
        own[ATTENTION_OFFSET] = (option_value){true, .whole = 0};
    }
    return own[ATTENTION_CAUSAL].set
               ? SUSPECT(idea, "the result is causal%s, but --causal is missing",
                         variant ? " and aligned top-left" : "")
               : SUSPECT(idea, "the causal mask is missing from the result");
}

static bool change_alignment(suspicion *idea, int variant)
{
    const problem *subject = &idea->changed.subject;
    option_value *own = idea->changed.subject.options.own;
    if (attention_sizes_of(subject).batch == 0 ||
        !(own[ATTENTION_CAUSAL].set || own[ATTENTION_WINDOW_LEFT].set ||
          own[ATTENTION_WINDOW_RIGHT].set || problem_has(subject, ATTENTION_ALIBI_SLOPES))) {
        return false;
    }
    const char *what = own[ATTENTION_CAUSAL].set ? "the causal mask is" : "the positions are";
    if (variant == 0 && !(own[ATTENTION_OFFSET].set && own[ATTENTION_OFFSET].whole == 0)) {
        own[ATTENTION_OFFSET] = (option_value){true, .whole = 0};
        return SUSPECT(
            idea, "%s aligned top-left, as PyTorch's is_causal is, instead of bottom-right", what);
    }
    if (variant == 1 && own[ATTENTION_OFFSET].set) {
        own[ATTENTION_OFFSET] = (option_value){0};
        return SUSPECT(idea, "%s aligned bottom-right, with the last query at the last key", what);
    }
    int64_t offset = attention_sequence(subject, 0).offset + (variant == 2 ? -1 : 1);
    own[ATTENTION_OFFSET] = (option_value){true, .whole = (int32_t)offset};
    return variant >= 2 && llabs(offset) <= AK_MAX_LENGTH &&
           SUSPECT(idea, "%s aligned off by one: each query sits one key too %s", what,
                   variant == 2 ? "early" : "late");
}

static bool nudge(option_value *side, int step)
{
    bool possible = step == 0 || (side->set && side->whole >= 0 && side->whole < AK_MAX_LENGTH &&
                                  side->whole + step >= 0);
    side->whole += possible ? step : 0;
    return possible;
}

static bool nudge_window(suspicion *idea, int variant)
{
    static const struct {
        int left, right;
        const char *change;
    } steps[] = {{-1, 0, "fewer on the left"},   {1, 0, "more on the left"},
                 {0, -1, "fewer on the right"},  {0, 1, "more on the right"},
                 {-1, -1, "fewer on each side"}, {1, 1, "more on each side"}};
    option_value *own = idea->changed.subject.options.own;
    return nudge(&own[ATTENTION_WINDOW_LEFT], steps[variant].left) &&
           nudge(&own[ATTENTION_WINDOW_RIGHT], steps[variant].right) &&
           SUSPECT(idea, "the window is off by one: it has one key %s", steps[variant].change);
}

/* A left edge first shows at the query just beyond it. Failing that, sizes are powers of two. */
static int64_t guess_window(const suspicion *idea, int variant)
{
    const problem *subject = &idea->changed.subject;
    if (variant >= WINDOW_GUESSES) {
        return (INT64_C(4) << (variant - WINDOW_GUESSES) / 2) - variant % 2;
    }
    if (idea->slot != ATTENTION_OUT || subject->options.layout == LAYOUT_THD) {
        return -1;
    }
    int64_t query = verdict_spread(idea->evidence, &subject->tensors[ATTENTION_OUT], 2).first;
    return query + attention_sequence(subject, 0).offset - 1 - variant;
}

static bool add_window(suspicion *idea, int variant)
{
    option_value *own = idea->changed.subject.options.own;
    int64_t left = guess_window(idea, variant);
    if (left < 0 || left >= attention_sizes_of(&idea->changed.subject).kv_capacity) {
        return false;
    }
    own[ATTENTION_WINDOW_LEFT] = (option_value){true, .whole = (int32_t)left};
    if (!own[ATTENTION_CAUSAL].set) {
        own[ATTENTION_WINDOW_RIGHT] = own[ATTENTION_WINDOW_LEFT];
    }
    return SUSPECT(idea, "the result has a sliding window that reaches %d keys back", (int)left);
}

static bool drop_window(suspicion *idea, int variant)
{
    (void)variant;
    option_value *own = idea->changed.subject.options.own;
    if (!(own[ATTENTION_WINDOW_LEFT].set || own[ATTENTION_WINDOW_RIGHT].set)) {
        return false;
    }
    own[ATTENTION_WINDOW_LEFT] = own[ATTENTION_WINDOW_RIGHT] = (option_value){0};
    return SUSPECT(idea, "the window is missing from the result");
}

static bool change_softcap(suspicion *idea, int variant)
{
    static const float caps[] = {0, 50, 30};
    option_value *own = idea->changed.subject.options.own;
    if (own[ATTENTION_SOFTCAP].real == caps[variant]) {
        return false;
    }
    own[ATTENTION_SOFTCAP].real = caps[variant];
    return variant == 0 ? SUSPECT(idea, "the softcap is missing from the result")
                        : SUSPECT(idea, "the result has a softcap of %g", caps[variant]);
}

/* After the mistakes that any scale may have come two about which size gives the default. */
static bool change_scale(suspicion *idea, int variant)
{
    problem *subject = &idea->changed.subject;
    attention_sizes sizes = attention_sizes_of(subject);
    double usual = 1 / sqrt((double)sizes.head_size);
    if (variant < SCALE_MISTAKES) {
        return suspect_scale(idea, variant, usual);
    }
    bool of_values = variant == SCALE_MISTAKES;
    float own = (float)attention_scale(subject);
    double other = of_values ? 1 / sqrt((double)sizes.value_head_size)
                             : usual / sqrt((double)sizes.head_count);
    subject->options.scale = (option_value){true, .real = (float)other};
    return (float)other != own &&
           SUSPECT(idea, "the scale uses %s",
                   of_values ? "V's head size" : "the width of all heads together");
}

/* Each type is tried without rounded scores, and then with them. */
static bool lower_precision(suspicion *idea, int variant)
{
    problem *subject = &idea->changed.subject;
    ak_dtype dtype = variant / 2 == 0 ? AK_F16 : AK_BF16;
    subject->options.own[ATTENTION_ROUNDED_SCORES].set = variant % 2;
    if (subject->tensors[ATTENTION_Q].dtype != dtype) {
        return suspect_precision(idea, variant / 2);
    }
    return variant % 2 &&
           SUSPECT(idea,
                   "the scores are rounded to %s before the softmax, as in unfused attention (rule "
                   "out a 16-bit accumulator before you allow for it)",
                   element_type_of(dtype)->name);
}

/* The head at `from` moves to where the usual mapping gives it KV head from % kv_head_count. */
static bool regroup_heads(submission *changed, array *tensor, int axis, attention_sizes sizes)
{
    if (!tensor->dtype || axis < 0 || tensor->sizes[axis] == 1) {
        return true;
    }
    array before = *tensor;
    bool is_tiled = tensor->sizes[axis] != sizes.head_count;
    if (is_tiled || !submission_own(changed, tensor, tensor->dtype)) {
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
    attention_sizes sizes = attention_sizes_of(&changed->subject);
    const struct {
        array *tensor;
        int axis;
    } by_head[] = {{&inputs[ATTENTION_Q], 1},
                   {&inputs[ATTENTION_DOUT], 1},
                   {&inputs[ATTENTION_MASK], inputs[ATTENTION_MASK].rank - 3},
                   {&inputs[ATTENTION_SINKS], 0},
                   {&inputs[ATTENTION_ALIBI_SLOPES], 0},
                   {&inputs[ATTENTION_MASK_FACTORS], 0},
                   {&changed->results[ATTENTION_OUT], 1},
                   {&changed->results[ATTENTION_LSE], changed->results[ATTENTION_LSE].rank - 2},
                   {&changed->results[ATTENTION_DQ], 1},
                   {&changed->results[ATTENTION_DMASK], changed->results[ATTENTION_DMASK].rank - 3},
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
    if (subject->options.layout == LAYOUT_THD) {
        return false;
    }
    bool differs = false;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        unsigned flags = subject->operation->slots[slot].flags;
        bool chosen[] = {flags & SLOT_OUT_LAYOUT, true, !(flags & SLOT_OUTPUT)};
        if (chosen[variant] && (flags & SLOT_FOLLOWS_LAYOUT) && problem_has(subject, slot)) {
            differs |= nest_other_way(&subject->tensors[slot], 1);
        }
    }
    bool heads_first = subject->options.layout == LAYOUT_BHSD;
    const int64_t *sizes = subject->tensors[ATTENTION_Q].sizes;
    if (variant == 0 && sizes[1] == sizes[2] && !subject->options.out_layout.set) {
        subject->options.out_layout =
            (option_value){true, .whole = heads_first ? LAYOUT_BSHD : LAYOUT_BHSD};
    } else {
        idea->beyond_options = true;
    }
    return differs &&
           SUSPECT(idea,
                   "the layout is swapped: %s as %s, like a reshape where a transpose belongs",
                   subjects[variant], heads_first ? "bshd" : "bhsd");
}

static bool transpose_lse(suspicion *idea, int variant)
{
    (void)variant;
    array *lse = &idea->changed.subject.tensors[idea->slot];
    return idea->slot == ATTENTION_LSE && nest_other_way(lse, lse->rank - 2) &&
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
    if (tile >= attention_sizes_of(subject).kv_capacity ||
        (only_partial && attention_sizes_of(subject).batch == 1)) {
        return false;
    }
    subject->options.own[ATTENTION_LOST_TILE].whole = (int32_t)tile;
    subject->options.own[ATTENTION_LOSES_ONLY_PARTIAL].set = only_partial;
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

static bool change_lse_base(suspicion *idea, int variant)
{
    (void)variant;
    idea->changed.factors[idea->slot] *= LOG2_OF_E;
    return idea->slot == ATTENTION_LSE &&
           FAULT(idea, "a base-2 LSE: multiply it by ln 2 for the natural logarithm");
}

static const char *explain_factor(const problem *subject, int slot, double factor)
{
    if (slot < ATTENTION_DQ) {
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
        if (fabs(factor / known[index].factor - 1) < LEAST_FACTOR_CHANGE) {
            return known[index].meaning;
        }
    }
    return "";
}

static bool divide_by_factor(suspicion *idea, int variant)
{
    bool applies = suspect_factor(idea, variant);
    text_add(&idea->finding, "%s",
             explain_factor(&idea->changed.subject, idea->slot, idea->evidence->factor));
    return applies;
}

const cause attention_causes[] = {
    {"layout", CAUSE_COMMON, 1, swap_layout},
    {"causal", CAUSE_COMMON, 2, change_causal},
    {"alignment", CAUSE_COMMON, 2, change_alignment},
    {"window", CAUSE_COMMON, 6, nudge_window},
    {"window", CAUSE_RARE, 1, drop_window},
    {"alignment", CAUSE_RARE, 4, change_alignment},
    {"scale", CAUSE_COMMON, 2, change_scale},
    {"scale", CAUSE_RARE, SCALE_MISTAKES + 2, change_scale},
    {"softcap", CAUSE_RARE, 3, change_softcap},
    {"window", CAUSE_RARE, WINDOW_GUESSES + 2 * WINDOW_POWERS, add_window},
    {"precision", CAUSE_PRECISION, 4, lower_precision},
    {"head-mapping", CAUSE_COMMON, 1, interleave_heads},
    MASK_CAUSES,
    {"layout", CAUSE_RARE, 3, misplace_heads},
    {"layout", CAUSE_RARE, 1, transpose_lse},
    {"last-tile", CAUSE_RARE, 2 * TILE_SIZES, drop_last_tile},
    {"unmasked-tile", CAUSE_RARE, PADDED_TILES, attention_unmask_tail},
    {"early-scale", CAUSE_RARE, EARLY_SCALINGS, attention_scale_early},
    {"maximum", CAUSE_IMITATED, 2, attention_lose_maximum},
    {"rescale", CAUSE_IMITATED, RESCALE_MISTAKES, attention_skip_rescale},
    {"accumulator", CAUSE_IMITATED, ACCUMULATOR_MISTAKES, attention_narrow_accumulator},
    {"lse-base", CAUSE_FACTOR, 1, change_lse_base},
    {"factor", CAUSE_FACTOR, 1, divide_by_factor},
    {0},
};
