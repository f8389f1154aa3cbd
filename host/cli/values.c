#include "cli/values.h"

#include "bench/bench.h"
#include "operation/problem.h"
#include "support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

bool parse_cache_types(const char *value, void *field)
{
    ak_dtype named = element_type_named(value);
    if (named && (CACHE_TYPES & TYPE_BIT(named))) {
        *(unsigned *)field |= TYPE_BIT(named);
        return true;
    }
    text names = {0};
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        if (CACHE_TYPES & TYPE_BIT(dtype)) {
            text_add(&names, "%s%s", names.length ? ", " : "", element_type_of(dtype)->name);
        }
    }
    failure_set("one of %s", text_string(&names));
    text_free(&names);
    return false;
}
