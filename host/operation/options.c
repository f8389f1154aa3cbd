#include "operation/options.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *layout_name(axis_layout layout)
{
    static const char *const names[] = {
        [LAYOUT_BHSD] = "bhsd", [LAYOUT_BSHD] = "bshd", [LAYOUT_THD] = "thd"};
    return names[layout];
}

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

static bool parse_optional_integer(const char *value, int64_t lowest, option_value *field)
{
    int64_t number = 0;
    field->set = parse_integers(value, 1, lowest, AK_MAX_LENGTH, &number);
    field->whole = (int32_t)number;
    return field->set;
}

bool parse_flag(const char *value, void *field)
{
    *(bool *)field = true;
    return !value || FAIL("no value");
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

static bool parse_offset(const char *value, void *field)
{
    return parse_optional_integer(value, -AK_MAX_LENGTH, field);
}

static bool parse_real(const char *value, void *field)
{
    char *end = NULL;
    float number = strtof(value, &end);
    *(option_value *)field = (option_value){true, .real = number};
    return (end != value && !*end && isfinite(number)) || FAIL("a finite number");
}

static bool parse_positive(const char *value, void *field)
{
    return (parse_real(value, field) && ((option_value *)field)->real >= FLT_MIN) ||
           FAIL("a finite number above 0");
}

static bool parse_wide(const char *value, void *field)
{
    option_value *number = field;
    number->set = true;
    return parse_seed(value, &number->wide);
}

bool parse_window(const char *value, void *field)
{
    option_value *window = field;
    int64_t sides[2] = {0};
    bool valid = parse_integers(value, 2, -1, INT32_MAX, sides);
    window[0] = (option_value){true, .whole = (int32_t)sides[0]};
    window[1] = (option_value){true, .whole = (int32_t)sides[1]};
    return valid;
}

bool parse_dtype(const char *value, void *field)
{
    ak_dtype dtype = element_type_named(value);
    *(ak_dtype *)field = dtype;
    return (dtype && element_is_floating(dtype)) || FAIL("f32, f16 or bf16");
}

static bool parse_layout(const char *value, void *field)
{
    problem_options *options = field;
    options->layout_given = true;
    for (axis_layout layout = LAYOUT_BHSD; layout <= LAYOUT_THD; layout++) {
        if (strcmp(value, layout_name(layout)) == 0) {
            options->layout = layout;
            return true;
        }
    }
    return FAIL("bhsd, bshd or thd");
}

static bool parse_out_layout(const char *value, void *field)
{
    problem_options read = {.layout = LAYOUT_THD};
    (void)parse_layout(value, &read);
    *(option_value *)field = (option_value){true, .whole = (int32_t)read.layout};
    return read.layout != LAYOUT_THD || FAIL("bhsd or bshd");
}

value_parser option_parser(option_type type)
{
    static const value_parser parsers[] = {[OPTION_FLAG] = parse_flag,
                                           [OPTION_COUNT] = parse_count,
                                           [OPTION_OFFSET] = parse_offset,
                                           [OPTION_REAL] = parse_real,
                                           [OPTION_POSITIVE] = parse_positive,
                                           [OPTION_WIDE] = parse_wide,
                                           [OPTION_WINDOW] = parse_window,
                                           [OPTION_LAYOUT] = parse_layout,
                                           [OPTION_OUT_LAYOUT] = parse_out_layout,
                                           [OPTION_DTYPE] = parse_dtype};
    return parsers[type];
}

/* What follows an option's name on a command line. */
typedef struct spelling {
    bool set;
    char value[32];
} spelling;

#define SPELL(is_set, ...) \
    (word.set = (is_set), (void)snprintf(word.value, sizeof word.value, __VA_ARGS__), word)

static spelling spell(const option_spec *spec, const problem_options *from)
{
    const option_value *value = (const void *)((const char *)from + spec->offset);
    spelling word = {0};
    switch (spec->type) {
    case OPTION_FLAG:
        return (spelling){.set = value->set};
    case OPTION_COUNT:
    case OPTION_OFFSET:
        return SPELL(value->set, " %d", (int)value->whole);
    case OPTION_REAL:
    case OPTION_POSITIVE:
        return SPELL(spec->type == OPTION_REAL ? value->set : value->real > 0, " %.9g",
                     value->real);
    case OPTION_WIDE:
        return SPELL(value->set, " %" PRIu64, value->wide);
    case OPTION_WINDOW: {
        int left = value[0].set ? value[0].whole : -1;
        int right = value[1].set ? value[1].whole : -1;
        return SPELL(left >= 0 || right >= 0, " %d,%d", left, right);
    }
    case OPTION_LAYOUT:
        return SPELL(from->layout_given || from->layout != LAYOUT_BHSD, " %s",
                     layout_name(from->layout));
    case OPTION_OUT_LAYOUT:
        return SPELL(value->set, " %s", layout_name((axis_layout)value->whole));
    case OPTION_DTYPE:
        return from->working_type ? SPELL(true, " %s", element_type_of(from->working_type)->name)
                                  : word;
    }
    return word;
}

bool option_is_set(const option_spec *spec, const problem_options *options)
{
    return spell(spec, options).set;
}

void options_add_arguments(text *out, const option_spec *table, const problem_options *before,
                           const problem_options *after)
{
    for (const option_spec *spec = table; spec->name; spec++) {
        spelling old = spell(spec, before);
        spelling now = spell(spec, after);
        if (now.set && !(spec->flags & OPTION_OF_METHOD) &&
            (!old.set || strcmp(old.value, now.value) != 0)) {
            text_add(out, "%s%s%s", out->length ? " " : "", spec->name, now.value);
        }
    }
}

void options_add_dropped(text *out, const option_spec *table, const problem_options *before,
                         const problem_options *after)
{
    for (const option_spec *spec = table; spec->name; spec++) {
        if (option_is_set(spec, before) && !option_is_set(spec, after)) {
            text_add(out, "%s%s", out->length ? " " : "", spec->name);
        }
    }
}
