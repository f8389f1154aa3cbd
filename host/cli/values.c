#include "cli/values.h"

#include "bench/bench.h"
#include "operation/arguments.h"
#include "operation/problem.h"
#include "support/text.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool parse_integers(const char *value, int count, int64_t lowest, int64_t highest, int64_t *numbers)
{
    for (int index = 0; index < count; index++) {
        char *end = NULL;
        numbers[index] = strtoll(value, &end, 10);
        if (end == value || *end != (index + 1 < count ? ',' : '\0') || numbers[index] < lowest ||
            numbers[index] > highest) {
            failure_set("from %" PRId64 " to %" PRId64, lowest, highest);
            return count == 1 ? FAIL("a whole number %s", failure_message())
                              : FAIL("%d whole numbers, separated by commas, each %s", count,
                                     failure_message());
        }
        value = end + 1;
    }
    return true;
}

static bool parse_optional_integer(const char *value, int64_t lowest, optional_integer *field)
{
    int64_t number = 0;
    field->set = parse_integers(value, 1, lowest, AK_MAX_LENGTH, &number);
    field->value = (int32_t)number;
    return field->set;
}

bool parse_flag(const char *value, void *field)
{
    *(bool *)field = true;
    return !value || FAIL("no value");
}

bool parse_string(const char *value, void *field)
{
    *(const char **)field = value;
    return *value || FAIL("a value that is not empty");
}

bool parse_list(const char *value, void *field)
{
    text *list = field;
    text_add(list, "%s%s", list->length ? "," : "", value);
    return *value || FAIL("a name");
}

bool parse_seed(const char *value, void *field)
{
    char *end = NULL;
    errno = 0;
    *(uint64_t *)field = strtoull(value, &end, 10);
    return (isdigit((unsigned char)*value) && !*end && errno == 0) ||
           FAIL("a whole number from 0 to %" PRIu64, UINT64_MAX);
}

bool parse_count(const char *value, void *field)
{
    return parse_optional_integer(value, 1, field);
}

bool parse_whole(const char *value, void *field)
{
    return parse_optional_integer(value, 0, field);
}

bool parse_offset(const char *value, void *field)
{
    return parse_optional_integer(value, -AK_MAX_LENGTH, field);
}

bool parse_real(const char *value, void *field)
{
    char *end = NULL;
    float number = strtof(value, &end);
    *(optional_real *)field = (optional_real){.set = true, .value = number};
    return (end != value && !*end && isfinite(number)) || FAIL("a finite number");
}

bool parse_positive(const char *value, void *field)
{
    optional_real number;
    bool valid = parse_real(value, &number) && number.value >= FLT_MIN;
    *(float *)field = number.value;
    return valid || FAIL("a finite number above 0");
}

bool parse_ratio(const char *value, void *field)
{
    char *end = NULL;
    double number = strtod(value, &end);
    *(double *)field = number;
    return (end != value && !*end && isfinite(number) && number > 0) ||
           FAIL("a finite number above 0");
}

bool parse_slowdown(const char *value, void *field)
{
    return (parse_ratio(value, field) && *(double *)field >= 1) ||
           FAIL("a ratio of at least 1, such as 1.1");
}

bool parse_budget(const char *value, void *field)
{
    return (parse_ratio(value, field) && *(double *)field <= 86400) ||
           FAIL("a number of seconds above 0 and up to 86400");
}

bool parse_repeats(const char *value, void *field)
{
    int64_t number = 0;
    bool valid = parse_integers(value, 1, MIN_REPEATS, MAX_REPEATS, &number);
    *(int *)field = (int)number;
    return valid;
}

bool parse_skips(const char *value, void *field)
{
    static const struct {
        const char *name;
        unsigned bit;
    } parts[] = {
        {"baseline", SKIP_BASELINE}, {"ceilings", SKIP_CEILINGS}, {"startup", SKIP_STARTUP}};
    for (bool more = true; more; value++) {
        size_t length = strcspn(value, ",");
        size_t index = 0;
        while (index < COUNT_OF(parts) && (strlen(parts[index].name) != length ||
                                           strncmp(parts[index].name, value, length) != 0)) {
            index++;
        }
        if (index == COUNT_OF(parts)) {
            return FAIL("baseline, ceilings or startup, separated by commas");
        }
        *(unsigned *)field |= parts[index].bit;
        value += length;
        more = *value == ',';
    }
    return true;
}

bool parse_shape(const char *value, void *field)
{
    return parse_integers(value, 4, 1, AK_MAX_LENGTH, field);
}

bool parse_window(const char *value, void *field)
{
    problem_options *options = field;
    int64_t sides[2] = {0};
    bool valid = parse_integers(value, 2, -1, INT32_MAX, sides);
    options->window_left = (optional_integer){.set = true, .value = (int32_t)sides[0]};
    options->window_right = (optional_integer){.set = true, .value = (int32_t)sides[1]};
    return valid;
}

bool parse_dtype(const char *value, void *field)
{
    ak_dtype dtype = element_type_named(value);
    *(ak_dtype *)field = dtype;
    return (dtype && element_is_floating(dtype)) || FAIL("f32, f16 or bf16");
}

bool parse_out_layout(const char *value, void *field)
{
    axis_layout layout = LAYOUT_THD;
    (void)parse_layout(value, &layout);
    *(optional_integer *)field = (optional_integer){true, (int32_t)layout};
    return layout != LAYOUT_THD || FAIL("bhsd or bshd");
}

bool parse_layout(const char *value, void *field)
{
    for (axis_layout layout = LAYOUT_BHSD; layout <= LAYOUT_THD; layout++) {
        if (strcmp(value, layout_name(layout)) == 0) {
            *(axis_layout *)field = layout;
            return true;
        }
    }
    return FAIL("bhsd, bshd or thd");
}
