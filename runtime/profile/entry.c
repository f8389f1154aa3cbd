#include "profile/entry.h"

#include <inttypes.h>

#include "base/memory.h"

enum {
    MAX_COMPUTE_UNITS = 4096 /* workspaces grow with the count */
};

static ak_status read_positive(const cJSON *value, void *target)
{
    return ak_json_read_integer(value, 1, UINT32_MAX, target);
}

static ak_status read_count(const cJSON *value, void *target)
{
    return ak_json_read_integer(value, 0, UINT32_MAX, target);
}

/* ---- Tunings ---- */

typedef struct tuning_draft {
    ak_operation operation;
    ak_tuning tuning;
} tuning_draft;

static ak_status read_operation(const cJSON *value, void *target)
{
    const char *words[AK_MAX_VARIANTS + 1] = {0}; /* every operation has a variant */
    for (uint32_t operation = 1; operation < AK_COUNT(words); operation++)
        words[operation] = ak_operation_name((ak_operation)operation);
    uint32_t operation;
    AK_TRY(ak_json_read_word(value, words, AK_COUNT(words), &operation));
    ((tuning_draft *)target)->operation = (ak_operation)operation;
    return AK_OK;
}

static ak_status read_variant(const cJSON *value, void *target)
{
    tuning_draft *draft = target;
    const char *words[AK_MAX_VARIANTS] = {0};
    for (uint32_t index = 0; index < ak_variant_count(); index++)
        if (ak_variant_at(index)->operation == draft->operation)
            words[index] = ak_variant_at(index)->name;
    uint32_t index;
    AK_TRY(ak_json_read_word(value, words, AK_COUNT(words), &index));
    draft->tuning.variant = ak_variant_at(index);
    return AK_OK;
}

static ak_status read_dtype(const cJSON *value, void *target)
{
    static const char *const words[] = {[AK_F32] = "f32", [AK_F16] = "f16", [AK_BF16] = "bf16"};
    return ak_json_read_word(value, words, AK_COUNT(words), target);
}

static ak_status read_phase(const cJSON *value, void *target)
{
    tuning_draft *draft = target;
    if (draft->operation != AK_OP_ATTENTION && draft->operation != AK_OP_ATTENTION_BACKWARD)
        return ak_fail(AK_ERROR_INVALID,
                       "only attention has phases, so this would never apply to %s",
                       ak_operation_name(draft->operation));
    return ak_json_read_word(value, ak_tuning_phase_words, AK_TUNING_PHASE_COUNT,
                             &draft->tuning.phase);
}

static ak_status read_values(const cJSON *value, void *target)
{
    ak_tuning *tuning = target;
    AK_TRY(ak_json_check_object(value));
    for (const cJSON *item = value->child; item; item = item->next) {
        const char *word = cJSON_GetStringValue(item);
        char digits[16] = "";
        uint32_t number;
        if (ak_json_read_integer(item, 0, UINT32_MAX, &number) == AK_OK)
            ak_append(digits, sizeof digits, "%" PRIu32, number);
        else if (!word || word[0] < 'a' || word[0] > 'z')
            return ak_fail(AK_ERROR_INVALID, "%.100s: must be a positive whole number%s",
                           item->string, word ? ", without quotes" : "");
        AK_TRY(
            ak_tunable_set(tuning->variant, &tuning->values, item->string, word ? word : digits));
    }
    return AK_OK;
}

static ak_status read_tuning(const cJSON *value, void *target)
{
    static const ak_json_field fields[] = {
        {"operation", read_operation, 0, true},
        {"variant", read_variant, 0, true},
        {"dtype", read_dtype, offsetof(tuning_draft, tuning.dtype), false},
        {"min_size", read_count, offsetof(tuning_draft, tuning.min_size), false},
        {"max_size", read_positive, offsetof(tuning_draft, tuning.max_size), false},
        {"preferred", ak_json_read_bool, offsetof(tuning_draft, tuning.preferred), false},
        {"phase", read_phase, 0, false},
        {"values", read_values, offsetof(tuning_draft, tuning), false},
        {"note", ak_json_read_note, 0, false},
    };
    tuning_draft draft = {0};
    AK_TRY(ak_json_read_object(value, fields, AK_COUNT(fields), &draft));
    if (draft.tuning.max_size != 0 && draft.tuning.min_size > draft.tuning.max_size)
        return ak_fail(AK_ERROR_INVALID, "min_size %" PRIu32 " is above max_size %" PRIu32,
                       draft.tuning.min_size, draft.tuning.max_size);
    ak_profile_entry *entry = target;
    draft.tuning.place =
        (ak_tuning_place){entry->origin, entry->name, entry->number, entry->tuning_count + 1};
    entry->tunings[entry->tuning_count++] = draft.tuning;
    return AK_OK;
}

static ak_status read_tunings(const cJSON *value, void *target)
{
    ak_profile_entry *entry = target;
    entry->tunings = ak_allocate((size_t)cJSON_GetArraySize(value), sizeof *entry->tunings);
    if (!entry->tunings)
        return AK_ERROR_OUT_OF_MEMORY;
    return ak_json_read_list(value, "tuning", read_tuning, entry);
}

/* ---- The rest of an entry ---- */

static ak_status read_source(const cJSON *value, void *target)
{
    static const char *const words[] = {[false] = "estimated", [true] = "measured"};
    return ak_json_read_word(value, words, AK_COUNT(words), target);
}

static ak_status read_compute_units(const cJSON *value, void *target)
{
    return ak_json_read_integer(value, 1, MAX_COMPUTE_UNITS, target);
}

static ak_status read_needed_variant(const cJSON *value, void *target)
{
    ak_profile_entry *entry = target;
    tuning_draft draft = {.operation = AK_OP_ATTENTION};
    if (!entry->preferred_api)
        return ak_fail(AK_ERROR_INVALID, "needs preferred_api in the same entry");
    AK_TRY(read_variant(value, &draft));
    entry->needed_variant = draft.tuning.variant;
    return AK_OK;
}

static ak_status read_setting(const cJSON *value, void *target)
{
    ak_setting *setting = target;
    setting->is_set = true;
    return read_count(value, &setting->value);
}

static ak_status read_quirks(const cJSON *value, void *target)
{
    static const ak_json_field fields[] = {
        {"max_loop_iterations", read_setting, offsetof(ak_profile_entry, max_loop_iterations),
         false},
    };
    return ak_json_read_object(value, fields, AK_COUNT(fields), target);
}

static ak_status read_disabled_variant(const cJSON *value, void *target)
{
    const char *name;
    AK_TRY(ak_json_read_text(value, &name));
    return ak_variant_set_add(target, name);
}

static ak_status read_disable(const cJSON *value, void *target)
{
    return ak_json_read_list(value, "item", read_disabled_variant, target);
}

ak_status ak_profile_entry_read(const cJSON *value, ak_profile_entry *entry)
{
#define AT(field) offsetof(ak_profile_entry, field)
    static const ak_json_field fields[] = {
        {"name", ak_json_read_text, AT(name), true},
        {"source", read_source, AT(measured), false},
        {"note", ak_json_read_note, 0, false},
        {"match", ak_match_read, AT(match), false},
        {"preferred_api", ak_match_read_api, AT(preferred_api), false},
        {"preference_needs", read_needed_variant, 0, false},
        {"compute_units", read_compute_units, AT(compute_units), false},
        {"gflops", read_positive, AT(gflops), false},
        {"matrix_gflops", read_positive, AT(matrix_gflops), false},
        {"gigabytes_per_second", read_positive, AT(gigabytes_per_second), false},
        {"quirks", read_quirks, 0, false},
        {"disable", read_disable, AT(disabled_variants), false},
        {"tunings", read_tunings, 0, false},
    };
#undef AT
    return ak_json_read_object(value, fields, AK_COUNT(fields), entry);
}
