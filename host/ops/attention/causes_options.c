/* Mistakes that an option describes. */
#include "operation/arguments.h"
#include "ops/attention/attention.h"
#include "ops/softmax/softmax.h"
#include "verify/cause.h"

#include <math.h>
#include <stdlib.h>

enum {
    LEAST_ROUNDING_ERRORS = 8, /* a narrower type would spoil more than a stray element */
    WINDOW_GUESSES = 4,        /* below where the errors begin */
    WINDOW_POWERS = 12         /* 4 to 8,192 */
};

/* NULL for another operation. */
static problem_options *attention_options(suspicion *idea)
{
    return is_attention(&idea->changed.subject) ? &idea->changed.subject.options : NULL;
}

/* For options that decide how the files are read. */
static bool read_again(suspicion *idea, problem_options options)
{
    const tensor_set *set = idea->changed.set;
    return idea->first && submission_create(&idea->changed, set, &options);
}

static bool swap_layout(suspicion *idea, int variant)
{
    (void)variant;
    problem_options options = idea->changed.subject.options;
    if (!attention_options(idea) || options.layout == LAYOUT_THD) {
        return false;
    }
    options.layout = options.layout == LAYOUT_BHSD ? LAYOUT_BSHD : LAYOUT_BHSD;
    options.layout_given = true;
    return read_again(idea, options) &&
           SUSPECT(idea, "the layout is swapped: the tensors are %s", layout_name(options.layout));
}

static bool change_causal(suspicion *idea, int variant)
{
    problem_options *options = attention_options(idea);
    if (!options || (variant == 1 && (options->causal || options->offset.set))) {
        return false;
    }
    options->causal = !options->causal;
    if (variant == 1) {
        options->offset = (optional_integer){true, 0};
    }
    return options->causal ? SUSPECT(idea, "the result is causal%s, but --causal is missing",
                                     variant ? " and aligned top-left" : "")
                           : SUSPECT(idea, "the causal mask is missing from the result");
}

static bool change_alignment(suspicion *idea, int variant)
{
    const problem *subject = &idea->changed.subject;
    problem_options *options = attention_options(idea);
    if (!options || attention_sizes_of(subject).batch == 0 ||
        !(options->causal || options->window_left.set || options->window_right.set ||
          problem_has(subject, ATTENTION_ALIBI_SLOPES))) {
        return false;
    }
    const char *what = options->causal ? "the causal mask is" : "the positions are";
    if (variant == 0 && !(options->offset.set && options->offset.value == 0)) {
        options->offset = (optional_integer){true, 0};
        return SUSPECT(
            idea, "%s aligned top-left, as PyTorch's is_causal is, instead of bottom-right", what);
    }
    if (variant == 1 && options->offset.set) {
        options->offset = (optional_integer){0};
        return SUSPECT(idea, "%s aligned bottom-right, with the last query at the last key", what);
    }
    int64_t offset = attention_sequence(subject, 0).offset + (variant == 2 ? -1 : 1);
    options->offset = (optional_integer){true, (int32_t)offset};
    return variant >= 2 && llabs(offset) <= AK_MAX_LENGTH &&
           SUSPECT(idea, "%s aligned off by one: each query sits one key too %s", what,
                   variant == 2 ? "early" : "late");
}

static bool nudge(optional_integer *side, int step)
{
    bool possible = step == 0 || (side->set && side->value >= 0 && side->value < AK_MAX_LENGTH &&
                                  side->value + step >= 0);
    side->value += possible ? step : 0;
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
    problem_options *options = attention_options(idea);
    return options && nudge(&options->window_left, steps[variant].left) &&
           nudge(&options->window_right, steps[variant].right) &&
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
    problem_options *options = attention_options(idea);
    int64_t left = options ? guess_window(idea, variant) : -1;
    if (left < 0 || left >= attention_sizes_of(&idea->changed.subject).kv_capacity) {
        return false;
    }
    options->window_left = (optional_integer){true, (int32_t)left};
    if (!options->causal) {
        options->window_right = options->window_left;
    }
    return SUSPECT(idea, "the result has a sliding window that reaches %d keys back", (int)left);
}

static bool drop_window(suspicion *idea, int variant)
{
    (void)variant;
    problem_options *options = attention_options(idea);
    if (!options || !(options->window_left.set || options->window_right.set)) {
        return false;
    }
    options->window_left = options->window_right = (optional_integer){0};
    return SUSPECT(idea, "the window is missing from the result");
}

static bool change_scale(suspicion *idea, int variant)
{
    problem *subject = &idea->changed.subject;
    bool attends = is_attention(subject);
    if (!attends && subject->operation->slots != softmax_operation.slots) {
        return false;
    }
    double usual = attends ? 1 / sqrt((double)array_width(&subject->tensors[ATTENTION_Q])) : 1;
    double own = subject->options.scale.set ? subject->options.scale.value : usual;
    const struct {
        double value;
        const char *finding;
    } scales[] = {
        {1, "the scale is missing"},
        {own * own, "the scale is applied twice"},
        {usual, "the scale is the default one"},
        {own * usual, "the default scale is applied on top of the given one"},
        {own * LOG2_OF_E, "the scale includes log2(e), but the exponential is natural"},
        {own / LOG2_OF_E, "the exponential is base 2, but the scale lacks log2(e)"},
        {1 / own, "the scores are divided by the scale"},
        {attends ? 1 / sqrt((double)array_width(&subject->tensors[ATTENTION_V])) : own,
         "the scale uses V's head size"},
        {attends ? usual / sqrt((double)attention_sizes_of(subject).head_count) : own,
         "the scale uses the width of all heads together"},
    };
    subject->options.scale = (optional_real){true, (float)scales[variant].value};
    return isfinite(subject->options.scale.value) && subject->options.scale.value != (float)own &&
           SUSPECT(idea, "%s", scales[variant].finding);
}

static bool change_softcap(suspicion *idea, int variant)
{
    static const float caps[] = {0, 50, 30};
    problem_options *options = attention_options(idea);
    if (!options || options->softcap == caps[variant]) {
        return false;
    }
    options->softcap = caps[variant];
    return variant == 0 ? SUSPECT(idea, "the softcap is missing from the result")
                        : SUSPECT(idea, "the result has a softcap of %g", caps[variant]);
}

static bool drop_shift(suspicion *idea, int variant)
{
    (void)variant;
    optional_real *shift = &idea->changed.subject.options.shift;
    bool applies = shift->value != 0;
    *shift = (optional_real){0};
    return applies && SUSPECT(idea, "the shift is missing from the result");
}

static bool lower_precision(suspicion *idea, int variant)
{
    static const ak_dtype types[] = {AK_F16, AK_BF16};
    problem_options options = idea->changed.subject.options;
    const array *first_input = idea->changed.subject.tensors;
    while (!first_input->dtype) {
        first_input++;
    }
    ak_dtype dtype = types[variant / 2];
    options.rounded_scores = variant % 2;
    if (options.rounded_scores && !attention_options(idea)) {
        return false;
    }
    if (first_input->dtype == dtype) {
        idea->changed.subject.options = options;
        return options.rounded_scores &&
               SUSPECT(idea,
                       "the scores are rounded to %s before the softmax, as in unfused attention",
                       element_type_of(dtype)->name);
    }
    options.working_type = dtype;
    return first_input->dtype == AK_F32 && idea->evidence->wrong_count >= LEAST_ROUNDING_ERRORS &&
           read_again(idea, options) &&
           SUSPECT(idea, "the arithmetic has only the precision of %s",
                   dtype == AK_F16 ? "tf32 or f16" : "bf16");
}

const cause option_causes[] = {
    {"layout", CAUSE_COMMON, 1, swap_layout},
    {"causal", CAUSE_COMMON, 2, change_causal},
    {"alignment", CAUSE_COMMON, 2, change_alignment},
    {"window", CAUSE_COMMON, 6, nudge_window},
    {"window", CAUSE_RARE, 1, drop_window},
    {"alignment", CAUSE_RARE, 4, change_alignment},
    {"scale", CAUSE_COMMON, 2, change_scale},
    {"scale", CAUSE_RARE, 9, change_scale},
    {"softcap", CAUSE_RARE, 3, change_softcap},
    {"window", CAUSE_RARE, WINDOW_GUESSES + 2 * WINDOW_POWERS, add_window},
    {"shift", CAUSE_RARE, 1, drop_shift},
    {"precision", CAUSE_PRECISION, 4, lower_precision},
    {0},
};
