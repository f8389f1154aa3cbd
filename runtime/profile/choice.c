#include "profile/choice.h"

#include <string.h>

#include "base/text.h"
#include "profile/match.h"

/* ---- Selectors ---- */

bool ak_choice_is_auto(const char *selector)
{
    return !selector || ak_text_equals(selector, "auto");
}

static bool takes_any_device(const char *selector)
{
    return ak_choice_is_auto(selector) || ak_text_equals(selector, "all");
}

ak_api ak_choice_selector_api(const char *selector)
{
    static const ak_api apis[] = {AK_API_VULKAN, AK_API_OPENCL};
    for (size_t index = 0; selector && index < AK_COUNT(apis); index++) {
        const char *word = ak_api_word(apis[index]);
        const size_t end = strlen(word);
        if (ak_text_starts_with(selector, word) && (!selector[end] || selector[end] == ':'))
            return apis[index];
    }
    return (ak_api)0;
}

static bool is_selected(const ak_candidate *candidate, const char *selector)
{
    const ak_device_facts *facts = &candidate->target.facts;
    if (takes_any_device(selector))
        return true;
    if (!ak_choice_selector_api(selector))
        return ak_text_contains(facts->name, selector);
    return ak_text_equals(selector, ak_api_word(facts->api)) ||
           ak_text_equals(selector, candidate->id);
}

/* NULL for a device that may be used. */
static const char *obstacle(const ak_candidate *candidate, bool allow_software)
{
    const ak_device_facts *facts = &candidate->target.facts;
    if (facts->unusable_reason[0])
        return facts->unusable_reason;
    if (facts->kind == AK_DEVICE_SOFTWARE && !allow_software)
        return "runs on the CPU, and software devices are not allowed";
    return NULL;
}

/* ---- Preferences ---- */

void ak_choice_drop_preference(ak_candidate *candidate, const char *reason)
{
    candidate->lapse[0] = '\0';
    ak_append(candidate->lapse, sizeof candidate->lapse, "%s", reason);
    /* A compiler's log has many lines. */
    for (char *end = candidate->lapse; (end = strchr(end, '\n'));)
        *end = ' ';
}

void ak_choice_check_preference(ak_candidate *candidate)
{
    const ak_variant *needed = candidate->preference.needed_variant;
    if (needed && ak_target_check_variant(&candidate->target, needed) != AK_OK)
        ak_choice_drop_preference(candidate, ak_last_error());
}

static uint32_t precedence_of(const ak_candidate *view)
{
    return view->lapse[0] ? 0 : view->preference.precedence;
}

static ak_api preferred_api_of(const ak_candidate *view)
{
    return view->lapse[0] ? AK_API_VULKAN : view->target.profile.preferred_api;
}

/* ---- Ranking ---- */

/* What two devices are compared by, in this order. The higher score wins. */
typedef enum criterion {
    IS_GPU,
    IS_PREFERRED_API,
    KIND,
    PREFERENCE_PRECEDENCE,
    IS_VULKAN,
    HAS_MATRICES,
    MEMORY,
    CRITERION_COUNT
} criterion;

static const char *const criterion_reasons[CRITERION_COUNT + 1] = {
    [IS_GPU] = "a GPU comes before a software device",
    [IS_PREFERRED_API] = NULL, /* these two name the entry */
    [KIND] = "a discrete GPU comes first, then an integrated one",
    [PREFERENCE_PRECEDENCE] = NULL,
    [IS_VULKAN] = "Vulkan comes before OpenCL",
    [HAS_MATRICES] = "it has cooperative matrices",
    [MEMORY] = "it has more memory",
    [CRITERION_COUNT] = "they are equal, and its driver lists it first",
};

/* The views of one GPU may prefer different APIs. The usable view whose entry has the highest
 * precedence speaks for all of them. */
static const ak_candidate *deciding_view(const ak_candidates *candidates, const ak_candidate *view)
{
    for (uint32_t index = 0; index < candidates->count; index++) {
        const ak_candidate *other = &candidates->at[index];
        if (other->physical_index == view->physical_index && !obstacle(other, true) &&
            precedence_of(other) > precedence_of(view))
            view = other;
    }
    return view;
}

/* An entry about one driver of an API does not speak for that API's other drivers. */
static bool is_preferred_view(const ak_candidate *view, const ak_candidate *decider)
{
    const ak_api api = view->target.facts.api;
    return preferred_api_of(decider->target.facts.api == api ? view : decider) == api;
}

static uint64_t score(const ak_candidates *candidates, uint32_t index, criterion by)
{
    const ak_device_facts *facts = &candidates->at[index].target.facts;
    const ak_candidate *decider = deciding_view(candidates, &candidates->at[index]);
    const bool is_preferred = is_preferred_view(&candidates->at[index], decider);
    const uint64_t scores[CRITERION_COUNT] = {
        [IS_GPU] = facts->kind != AK_DEVICE_SOFTWARE,
        [IS_PREFERRED_API] = is_preferred,
        [KIND] = AK_DEVICE_OTHER - (uint64_t)facts->kind,
        [PREFERENCE_PRECEDENCE] = is_preferred ? precedence_of(decider) : 0,
        [IS_VULKAN] = facts->api == AK_API_VULKAN,
        [HAS_MATRICES] = facts->matrix_shape_count > 0,
        [MEMORY] = facts->memory_bytes,
    };
    return scores[by];
}

/* CRITERION_COUNT when there is no difference. */
static criterion first_difference(const ak_candidates *candidates, uint32_t a, uint32_t b)
{
    criterion by = IS_GPU;
    while (by < CRITERION_COUNT && score(candidates, a, by) == score(candidates, b, by))
        by++;
    return by;
}

static bool outranks(const ak_candidates *candidates, uint32_t a, uint32_t b)
{
    const criterion by = first_difference(candidates, a, b);
    return by < CRITERION_COUNT && score(candidates, a, by) > score(candidates, b, by);
}

void ak_choice_rank(const ak_candidates *candidates, const char *selector, bool allow_software,
                    ak_ranking *ranking)
{
    ranking->count = 0;
    for (uint32_t index = 0; index < candidates->count; index++) {
        const ak_candidate *candidate = &candidates->at[index];
        if (!is_selected(candidate, selector) || obstacle(candidate, allow_software))
            continue;
        uint32_t place = ranking->count++;
        for (; place > 0 && outranks(candidates, index, ranking->indices[place - 1]); place--)
            ranking->indices[place] = ranking->indices[place - 1];
        ranking->indices[place] = index;
    }
}

/* ---- Reasons ---- */

static void explain_lead(const ak_candidates *candidates, uint32_t winner, uint32_t runner_up,
                         char *text, size_t capacity)
{
    const char *reason = criterion_reasons[first_difference(candidates, winner, runner_up)];
    const ak_candidate *decider = deciding_view(candidates, &candidates->at[winner]);
    ak_append(text, capacity, "ahead of %s: ", candidates->at[runner_up].id);
    if (reason)
        ak_append(text, capacity, "%s", reason);
    else
        ak_append(text, capacity, "the profile \"%s\" prefers %s", decider->preference.entry_name,
                  ak_api_word(decider->target.profile.preferred_api));
}

void ak_choice_explain(const ak_candidates *candidates, const char *selector,
                       const ak_ranking *ranking, uint32_t place, char *text, size_t capacity)
{
    const uint32_t chosen = ranking->indices[place];
    const bool is_named = !takes_any_device(selector);
    if (is_named)
        ak_append(text, capacity, "it matches \"%.100s\"%s", selector,
                  place + 1 < ranking->count ? ", " : "");
    if (place + 1 < ranking->count)
        explain_lead(candidates, chosen, ranking->indices[place + 1], text, capacity);
    else if (!is_named)
        ak_append(text, capacity, "the only usable device%s", place > 0 ? " left" : "");
    if (candidates->at[chosen].is_proven)
        ak_append(text, capacity, "; %s passed its self-test",
                  candidates->at[chosen].preference.needed_variant->name);
    if (!is_named && candidates->at[chosen].target.facts.kind == AK_DEVICE_SOFTWARE)
        ak_append(text, capacity, "; it runs on the CPU, since no GPU is usable");

    for (uint32_t index = 0; index < candidates->count; index++) {
        const ak_candidate *other = &candidates->at[index];
        if (is_selected(other, selector) && obstacle(other, true))
            ak_append(text, capacity, "; passed over %s: %s", other->id, obstacle(other, true));
        else if (is_selected(other, selector) && other->lapse[0])
            ak_append(text, capacity, "; %s is preferred only with %s: %s", other->id,
                      other->preference.needed_variant->name, other->lapse);
    }
}

void ak_choice_explain_none(const ak_candidates *candidates, const char *selector,
                            bool allow_software, char *text, size_t capacity)
{
    if (takes_any_device(selector))
        ak_append(text, capacity, "there is no usable %s", allow_software ? "device" : "GPU");
    else
        ak_append(text, capacity, "no usable device matches \"%.100s\"", selector);
    for (uint32_t index = 0; index < candidates->count; index++) {
        const ak_candidate *candidate = &candidates->at[index];
        const char *reason = obstacle(candidate, allow_software);
        ak_append(text, capacity, "%s%s \"%s\"", index ? ", " : "; found ", candidate->id,
                  candidate->target.facts.name);
        if (reason)
            ak_append(text, capacity, " (%s)", reason);
    }
}
