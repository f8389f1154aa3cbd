/* The parsers of the options that only `fit` takes. */

#include "cli/values.h"
#include "support/failure.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A smaller number without a unit is far more likely to mean gigabytes than bytes. */
static const double fewest_plain_bytes = 4096;

/* 0 when it is no unit. */
static double bytes_of_unit(const char *unit)
{
    static const char prefixes[] = "kmgt";
    char lower[8] = "";
    for (size_t index = 0; unit[index] && index + 1 < sizeof lower; index++) {
        lower[index] = (char)tolower((unsigned char)unit[index]);
    }
    const char *prefix = lower[0] ? strchr(prefixes, lower[0]) : NULL;
    if (!prefix) {
        return !lower[0] || strcmp(lower, "b") == 0;
    }
    double power = (double)(prefix - prefixes + 1);
    if (strcmp(lower + 1, "b") == 0) {
        return pow(1000, power);
    }
    return !lower[1] || strcmp(lower + 1, "i") == 0 || strcmp(lower + 1, "ib") == 0
               ? pow(1024, power)
               : 0;
}

bool parse_bytes(const char *value, void *field)
{
    char *end = NULL;
    double number = strtod(value, &end);
    double unit = bytes_of_unit(end + (*end == ' '));
    bool lacks_unit = !*end && number > 0 && number < fewest_plain_bytes;
    if (!isdigit((unsigned char)*value) || unit == 0 || lacks_unit || number * unit >= 0x1p53) {
        return FAIL("a size with a unit, such as 24GiB, 1.5G or 500MB");
    }
    *(optional_bytes *)field = (optional_bytes){true, (uint64_t)(number * unit)};
    return true;
}

/* The other commands' B,H,S,D also sets the model's heads. */
static bool set_heads(fit_options *options, int64_t count, int64_t size)
{
    bool agrees = !options->shape_heads ||
                  (options->shape_heads == count && options->shape_head_size == size);
    options->shape_heads = (int32_t)count;
    options->shape_head_size = (int32_t)size;
    return agrees || FAIL("one H and one D for all shapes");
}

static bool take_size(const char *option, int32_t of_shape, option_value *size)
{
    if (size->set && size->whole != of_shape) {
        return FAIL("%s is %d, but --shape has %d", option, (int)size->whole, (int)of_shape);
    }
    *size = (option_value){true, .whole = of_shape};
    return true;
}

bool take_shape_heads(const fit_options *options, model_options *wanted)
{
    return !options->shape_heads ||
           (take_size("--heads", options->shape_heads, &wanted->heads) &&
            take_size("--head-size", options->shape_head_size, &wanted->head_size));
}

bool parse_microbatch(const char *value, void *field)
{
    fit_options *options = field;
    int64_t sizes[4] = {0};
    bool has_heads = parse_shape(value, sizes);
    if (!has_heads && !parse_integers(value, 2, 1, AK_MAX_LENGTH, sizes)) {
        return FAIL("B,S or B,H,S,D, each a whole number above 0");
    }
    microbatch shape = {sizes[0], sizes[has_heads ? 2 : 1]};
    if (shape.batch * shape.length > AK_MAX_LENGTH) {
        return FAIL("at most %d tokens", AK_MAX_LENGTH);
    }
    if (options->settings.shape_count == MAX_FIT_SHAPES) {
        return FAIL("at most %d shapes", MAX_FIT_SHAPES);
    }
    options->settings.shapes[options->settings.shape_count++] = shape;
    return !has_heads || set_heads(options, sizes[1], sizes[3]);
}
