#include "profile/match.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char *const api_words[] = {[AK_API_VULKAN] = "vulkan", [AK_API_OPENCL] = "opencl"};

const char *ak_api_word(ak_api api)
{
    return api_words[api];
}

ak_status ak_match_read_api(const cJSON *value, void *target)
{
    return ak_json_read_word(value, api_words, AK_COUNT(api_words), target);
}

static ak_status read_kind(const cJSON *value, void *target)
{
    static const char *const words[] = {[AK_DEVICE_DISCRETE] = "discrete",
                                        [AK_DEVICE_INTEGRATED] = "integrated",
                                        [AK_DEVICE_SOFTWARE] = "software",
                                        [AK_DEVICE_OTHER] = "other"};
    return ak_json_read_word(value, words, AK_COUNT(words), target);
}

static ak_status read_id(const cJSON *value, void *target)
{
    if (!cJSON_IsString(value))
        return ak_json_read_integer(value, 0, UINT32_MAX, target);
    const bool is_hex = ak_text_starts_with(value->valuestring, "0x");
    const char *digits = value->valuestring + (is_hex ? 2 : 0);
    const size_t digit_count = strspn(digits, is_hex ? "0123456789abcdefABCDEF" : "0123456789");
    const unsigned long long id = strtoull(digits, NULL, is_hex ? 16 : 10);
    if (digit_count == 0 || digits[digit_count] || id > UINT32_MAX)
        return ak_fail(AK_ERROR_INVALID, "\"%.100s\" is not a 32-bit id such as \"0x10de\" or 4318",
                       value->valuestring);
    *(uint32_t *)target = (uint32_t)id;
    return AK_OK;
}

/* lspci prints ids in hexadecimal with no 0x, and two of those read as decimal too. */
static ak_status read_vendor_id(const cJSON *value, void *target)
{
    AK_TRY(read_id(value, target));
    const unsigned id = *(uint32_t *)target;
    if (id == 1002 || id == 8086)
        return ak_fail(AK_ERROR_INVALID, "%u in decimal is no maker of GPUs; %s is \"0x%u\"", id,
                       id == 1002 ? "AMD" : "Intel", id);
    return AK_OK;
}

typedef struct match_key {
    const char *name;
    size_t fact_offset;
    ak_json_reader read_number; /* NULL: the fact is text, and the value a pattern */
} match_key;

/* From general to specific. Each key outweighs all that come before it. */
static const match_key keys[AK_MATCH_KEY_COUNT] = {
    {"api", offsetof(ak_device_facts, api), ak_match_read_api},
    {"kind", offsetof(ak_device_facts, kind), read_kind},
    {"vendor_id", offsetof(ak_device_facts, vendor_id), read_vendor_id},
    {"driver_name", offsetof(ak_device_facts, driver_name), NULL},
    {"architecture", offsetof(ak_device_facts, architecture), NULL},
    {"name", offsetof(ak_device_facts, name), NULL},
    {"device_id", offsetof(ak_device_facts, device_id), read_id},
    {"driver_version", offsetof(ak_device_facts, driver_version), NULL},
};

_Static_assert(sizeof(ak_api) == sizeof(uint32_t) && sizeof(ak_device_kind) == sizeof(uint32_t),
               "numeric facts are compared as uint32_t");

/* A rule is one value or a list of them. */
static const cJSON *first_value(const cJSON *rule)
{
    return cJSON_IsArray(rule) ? rule->child : rule;
}

static const cJSON *next_value(const cJSON *rule, const cJSON *value)
{
    return value == rule ? NULL : value->next;
}

/* A name pasted from a web page can look right and match nothing. */
static ak_status check_pattern(const cJSON *value)
{
    const char *pattern;
    AK_TRY(ak_json_read_text(value, &pattern));
    if (strstr(pattern, "\xc2\xa0"))
        return ak_fail(AK_ERROR_INVALID, "\"%.100s\" has a no-break space; type a plain one",
                       pattern);
    return AK_OK;
}

static ak_status read_rule(const cJSON *rule, void *target)
{
    const match_key *key = keys;
    while (strcmp(key->name, rule->string) != 0)
        key++;
    if (!first_value(rule))
        return ak_fail(AK_ERROR_INVALID, "an empty list would match no device");
    for (const cJSON *value = first_value(rule); value; value = next_value(rule, value)) {
        uint32_t number;
        AK_TRY(key->read_number ? key->read_number(value, &number) : check_pattern(value));
    }
    ((ak_match *)target)->rules[key - keys] = rule;
    return AK_OK;
}

ak_status ak_match_read(const cJSON *value, void *target)
{
    ak_json_field fields[AK_MATCH_KEY_COUNT];
    for (size_t index = 0; index < AK_MATCH_KEY_COUNT; index++)
        fields[index] = (ak_json_field){.key = keys[index].name, .read = read_rule};
    return ak_json_read_object(value, fields, AK_COUNT(fields), target);
}

static bool value_accepts(const match_key *key, const cJSON *value, const ak_device_facts *facts)
{
    const char *fact = (const char *)facts + key->fact_offset;
    if (!key->read_number)
        return ak_text_matches(fact, value->valuestring);
    uint32_t number;
    return key->read_number(value, &number) == AK_OK && memcmp(fact, &number, sizeof number) == 0;
}

bool ak_match_accepts(const ak_match *match, const ak_device_facts *facts)
{
    for (size_t index = 0; index < AK_MATCH_KEY_COUNT; index++) {
        const cJSON *rule = match->rules[index];
        const cJSON *value = first_value(rule);
        while (value && !value_accepts(&keys[index], value, facts))
            value = next_value(rule, value);
        if (rule && !value)
            return false;
    }
    return true;
}

uint32_t ak_match_specificity(const ak_match *match)
{
    uint32_t specificity = 0;
    for (uint32_t index = 0; index < AK_MATCH_KEY_COUNT; index++)
        specificity |= match->rules[index] ? 1u << index : 0;
    return specificity;
}
