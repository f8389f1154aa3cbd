#include "plan/variant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "plan/matrix_layout.h"

const ak_operation_row *ak_operation_row_of(ak_operation operation)
{
    const ak_operation_row *row = ak_operations;
    while (row->name && row->operation != operation)
        row++;
    return row;
}

const ak_variant *ak_variant_at(uint32_t index)
{
    for (const ak_operation_row *row = ak_operations; row->name; row++)
        for (const ak_variant *const *variant = row->variants; *variant; variant++)
            if (index-- == 0)
                return *variant;
    return NULL;
}

uint32_t ak_variant_count(void)
{
    uint32_t count = 0;
    for (const ak_operation_row *row = ak_operations; row->name; row++)
        for (const ak_variant *const *variant = row->variants; *variant; variant++)
            count++;
    return count;
}

const ak_variant *ak_variant_find(ak_operation operation, const char *name)
{
    const ak_variant *const *variant = ak_operation_row_of(operation)->variants;
    while (variant && *variant && strcmp((*variant)->name, name) != 0)
        variant++;
    return variant ? *variant : NULL;
}

static uint64_t variants_named(const char *name)
{
    uint64_t set = 0;
    for (uint32_t i = 0; i < ak_variant_count(); i++)
        if (strcmp(ak_variant_at(i)->name, name) == 0)
            set |= UINT64_C(1) << i;
    return set;
}

ak_status ak_variant_set_add(uint64_t *set, const char *name)
{
    const uint64_t named = variants_named(name);
    *set |= named;
    if (named)
        return AK_OK;
    char names[AK_REASON_BYTES] = "";
    uint64_t listed = 0;
    for (uint32_t i = 0; i < ak_variant_count(); i++) {
        if (!(listed >> i & 1))
            ak_append(names, sizeof names, "%s%s", listed ? ", " : "", ak_variant_at(i)->name);
        listed |= variants_named(ak_variant_at(i)->name);
    }
    return ak_fail(AK_ERROR_INVALID, "there is no variant \"%s\"; the variants are %s", name,
                   names);
}

const char *ak_operation_name(ak_operation operation)
{
    return ak_operation_row_of(operation)->name;
}

ak_operation ak_operation_find(const char *name)
{
    const ak_operation_row *row = ak_operations;
    while (row->name && strcmp(row->name, name) != 0)
        row++;
    return row->operation;
}

/* A tunable's name means the same in every variant. These are choices, numbered from 1. */
static const struct {
    const char *tunable;
    const char *words[4];
} choices[] = {
    {"orientation", {[AK_ORIENTATION_PLAIN] = "plain", [AK_ORIENTATION_TRANSPOSED] = "transposed"}},
    {"elements", {[AK_ELEMENTS_IN_PLACE] = "in_place", [AK_ELEMENTS_SHARED] = "shared"}},
    {"loops", {NULL, "full", "quick"}},
    {"overlap", {NULL, "loads", "staging"}},
    {"products", {NULL, "f32", "pairs"}},
    {"value_order", {NULL, "as_stored", "transposed"}},
};

/* NULL when the value has no word. */
static const char *word_of(const ak_tunable *tunable, uint32_t value)
{
    for (size_t i = 0; i < AK_COUNT(choices); i++)
        if (strcmp(choices[i].tunable, tunable->name) == 0 && value < AK_COUNT(choices[i].words))
            return choices[i].words[value];
    return NULL;
}

static ak_status read_value(const ak_tunable *tunable, const char *text, uint32_t *value)
{
    char words[AK_REASON_BYTES] = "";
    char *end = NULL;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end)
        number = 0;
    for (uint32_t choice = 1; word_of(tunable, choice); choice++) {
        ak_append(words, sizeof words, "%s, ", word_of(tunable, choice));
        if (strcmp(word_of(tunable, choice), text) == 0)
            number = choice;
    }
    if (number < tunable->min || number > tunable->max ||
        (tunable->power_of_two && (number & (number - 1)) != 0))
        return ak_fail(AK_ERROR_INVALID, "tunable %s is %.64s; it must be %s%s%s from %u to %u",
                       tunable->name, text, words, words[0] ? "or " : "",
                       tunable->power_of_two ? "a power of two" : "a whole number", tunable->min,
                       tunable->max);
    *value = (uint32_t)number;
    return AK_OK;
}

ak_status ak_tunable_set(const ak_variant *variant, ak_tunable_values *values, const char *name,
                         const char *text)
{
    char names[AK_REASON_BYTES] = "";
    for (uint32_t i = 0; i < variant->tunable_count; i++) {
        if (strcmp(variant->tunables[i].name, name) == 0)
            return read_value(&variant->tunables[i], text, &values->at[i]);
        ak_append(names, sizeof names, "%s%s", i ? ", " : "", variant->tunables[i].name);
    }
    return ak_fail(AK_ERROR_INVALID, "%s variant %s has no tunable \"%s\"; it has %s",
                   ak_operation_name(variant->operation), variant->name, name,
                   names[0] ? names : "none");
}

ak_status ak_tunables_parse(const ak_variant *variant, const char *text, ak_tunable_values *values)
{
    for (const char *item = text + strspn(text, ", "); *item; item += strspn(item, ", ")) {
        char name[64], value[64];
        int length = 0;
        if (sscanf(item, "%63[^=,]= %63[^, ]%n", name, value, &length) != 2 ||
            !strchr(", ", item[length]))
            return ak_fail(AK_ERROR_INVALID,
                           "tunables are \"%s\"; they must be NAME=VALUE, separated by commas",
                           text);
        AK_TRY(ak_tunable_set(variant, values, name, value));
        item += length;
    }
    return AK_OK;
}

void ak_tunables_format(const ak_variant *variant, const ak_tunable_values *values, char *text,
                        size_t capacity)
{
    text[0] = '\0';
    for (uint32_t i = 0; i < variant->tunable_count; i++)
        if (values->at[i])
            ak_append(text, capacity, "%s%s=%u", text[0] ? "," : "", variant->tunables[i].name,
                      values->at[i]);
}
