#include "verify/working_type.h"

#include <math.h>

/* An output with fewer different fractions than this is exact in 16 bits by accident. */
enum {
    FRACTION_CLASSES = 128,
    TELLING_CLASSES = 32
};

bool is_in_working_type(const tensor_set *set, int slot)
{
    const slot_spec *spec = &set->operation->slots[slot];
    return set->tensors[slot].dtype && element_is_floating(set->tensors[slot].dtype) &&
           !(spec->flags & (SLOT_OUTPUT | SLOT_WIDENED)) && !(spec->types & TYPE_BIT(AK_BOOL));
}

bool array_is_exact_in(const array *tensor, ak_dtype dtype)
{
    int64_t count = array_row_count(tensor) * array_width(tensor);
    for (int64_t offset = 0; tensor->dtype != dtype && offset < count; offset++) {
        double value = array_get(tensor, offset);
        if (element_round(dtype, value) != value && !isnan(value)) {
            return false;
        }
    }
    return true;
}

static bool is_varied(const array *tensor)
{
    bool seen[FRACTION_CLASSES] = {0};
    int classes = 0;
    int64_t count = array_row_count(tensor) * array_width(tensor);
    for (int64_t offset = 0; offset < count && classes < TELLING_CLASSES; offset++) {
        int exponent = 0;
        double value = array_get(tensor, offset);
        int class = isfinite(value) ? (int)(frexp(fabs(value), &exponent) * 2 * FRACTION_CLASSES) %
                                          FRACTION_CLASSES
                                    : 0;
        classes += !seen[class];
        seen[class] = true;
    }
    return classes >= TELLING_CLASSES;
}

static bool operands_are_exact(const tensor_set *set, ak_dtype dtype)
{
    bool exact = true;
    for (int slot = 0; exact && slot < set->operation->slot_count; slot++) {
        exact = !is_in_working_type(set, slot) || array_is_exact_in(&set->tensors[slot], dtype);
    }
    return exact;
}

ak_dtype guess_working_type(const tensor_set *set, bool *inputs_are_exact)
{
    static const ak_dtype narrow_types[] = {AK_BF16, AK_F16};
    const array *input = NULL;
    const array *result = NULL; /* the largest */
    for (int slot = 0; slot < set->operation->slot_count; slot++) {
        const array *tensor = &set->tensors[slot];
        input = !input && is_in_working_type(set, slot) ? tensor : input;
        if ((set->operation->slots[slot].flags & SLOT_OUTPUT) && tensor->dtype &&
            (!result || tensor->size_bytes > result->size_bytes)) {
            result = tensor;
        }
    }
    for (size_t index = 0;
         input && result && input->dtype == AK_F32 && index < COUNT_OF(narrow_types); index++) {
        ak_dtype dtype = narrow_types[index];
        bool stored_narrow = result->dtype == dtype;
        if (stored_narrow ||
            (result->dtype == AK_F32 && array_is_exact_in(result, dtype) && is_varied(result))) {
            *inputs_are_exact = operands_are_exact(set, dtype);
            if (stored_narrow || *inputs_are_exact) {
                return dtype;
            }
        }
    }
    return 0;
}
