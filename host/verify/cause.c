/* The mistakes that several operations share. */
#include "verify/cause.h"

#include <math.h>

/* A narrower type would spoil more than a stray element. */
static const int64_t least_rounding_errors = 8;

bool suspicion_read_again(suspicion *idea, problem_options options)
{
    const tensor_set *set = idea->changed.set;
    return idea->first && submission_create(&idea->changed, set, &options);
}

bool suspect_scale(suspicion *idea, int variant, double usual)
{
    option_value *scale = &idea->changed.subject.options.scale;
    double own = scale->set ? scale->real : usual;
    const struct {
        double value;
        const char *finding;
    } scales[SCALE_MISTAKES] = {
        {1, "the scale is missing"},
        {own * own, "the scale is applied twice"},
        {usual, "the scale is the default one"},
        {own * usual, "the default scale is applied on top of the given one"},
        {own * LOG2_OF_E, "the scale includes log2(e), but the exponential is natural"},
        {own / LOG2_OF_E, "the exponential is base 2, but the scale lacks log2(e)"},
        {1 / own, "the scores are divided by the scale"},
    };
    *scale = (option_value){true, .real = (float)scales[variant].value};
    return isfinite(scale->real) && scale->real != (float)own &&
           SUSPECT(idea, "%s", scales[variant].finding);
}

/* The additive value that the mistake makes of an element. */
static double misread(mask_mistake mistake, bool is_boolean, double value)
{
    static const double hiding_value = -1e4;
    if (mistake == MASK_MISREAD) {
        return is_boolean ? value : (value != 0 ? 0 : -INFINITY);
    }
    return (is_boolean ? value != 0 : value > hiding_value * (1 - 0x1p-7)) ? -INFINITY : 0;
}

bool suspect_mask(suspicion *idea, int variant)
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

bool suspect_ignored_input(suspicion *idea, int slot)
{
    problem *subject = &idea->changed.subject;
    const slot_spec *slots = subject->operation->slots;
    if (!problem_has(subject, slot) || !(slots[slot].flags & SLOT_OFTEN_IGNORED)) {
        return false;
    }
    subject->tensors[slot] = (array){0};
    return FAULT(idea, "the tensor %s is ignored", slots[slot].name);
}

bool suspect_precision(suspicion *idea, int variant)
{
    problem_options options = idea->changed.subject.options;
    const array *first_input = idea->changed.subject.tensors;
    while (!first_input->dtype) {
        first_input++;
    }
    options.working_type = variant == 0 ? AK_F16 : AK_BF16;
    return first_input->dtype == AK_F32 && idea->evidence->wrong_count >= least_rounding_errors &&
           suspicion_read_again(idea, options) &&
           SUSPECT(idea, "the arithmetic has only the precision of %s",
                   variant == 0 ? "tf32 or f16" : "bf16");
}

bool suspect_factor(suspicion *idea, int variant)
{
    (void)variant;
    double factor = idea->evidence->factor;
    idea->changed.factors[idea->slot] *= factor;
    return isnormal(factor) && fabs(factor - 1) > LEAST_FACTOR_CHANGE &&
           FAULT(idea, "%s is %.4g times the right values",
                 idea->changed.subject.operation->slots[idea->slot].name, factor);
}
