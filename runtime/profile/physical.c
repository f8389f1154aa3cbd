/* Recognises one GPU behind several APIs or drivers. */
#include <string.h>

#include "base/text.h"
#include "profile/choice.h"

static bool have_locations(const ak_device_facts *a, const ak_device_facts *b)
{
    return a->location[0] && b->location[0];
}

static bool are_gpus(const ak_device_facts *a, const ak_device_facts *b)
{
    return a->kind != AK_DEVICE_SOFTWARE && b->kind != AK_DEVICE_SOFTWARE;
}

/* Drivers may give one GPU different uuids, so only equal ones prove anything. */
static bool are_proven_same(const ak_device_facts *a, const ak_device_facts *b)
{
    static const uint8_t unknown[sizeof a->uuid];
    if (!are_gpus(a, b))
        return false;
    if (have_locations(a, b))
        return ak_text_equals(a->location, b->location);
    return memcmp(a->uuid, unknown, sizeof unknown) != 0 &&
           memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
}

static bool look_alike(const ak_device_facts *a, const ak_device_facts *b)
{
    if (!are_gpus(a, b) || a->api == b->api || a->vendor_id != b->vendor_id || have_locations(a, b))
        return false;
    if (a->architecture[0] && b->architecture[0])
        return ak_text_equals(a->architecture, b->architecture);
    return ak_text_equals(a->name, b->name);
}

/* Whether `twin` is the only GPU that looks like `facts`. */
static bool is_only_twin(const ak_candidates *candidates, const ak_device_facts *facts,
                         const ak_device_facts *twin)
{
    for (uint32_t index = 0; index < candidates->count; index++) {
        const ak_device_facts *other = &candidates->at[index].target.facts;
        if (other != twin && look_alike(facts, other) && !are_proven_same(twin, other))
            return false;
    }
    return look_alike(facts, twin);
}

static uint32_t find_physical_index(const ak_candidates *candidates, uint32_t wanted)
{
    const ak_device_facts *facts = &candidates->at[wanted].target.facts;
    uint32_t unused_index = 0;
    for (uint32_t index = 0; index < wanted; index++) {
        const ak_candidate *earlier = &candidates->at[index];
        const ak_device_facts *other = &earlier->target.facts;
        if (are_proven_same(facts, other) ||
            (is_only_twin(candidates, facts, other) && is_only_twin(candidates, other, facts)))
            return earlier->physical_index;
        unused_index += earlier->physical_index == unused_index;
    }
    return unused_index;
}

void ak_choice_find_physical(ak_candidates *candidates, uint32_t first)
{
    for (uint32_t index = first; index < candidates->count; index++)
        candidates->at[index].physical_index = find_physical_index(candidates, index);
}
