#include "plan/target.h"

#include "base/arithmetic.h"
#include "base/status.h"

ak_status ak_target_check_variant(const ak_target *target, const ak_variant *variant)
{
    for (uint32_t i = 0; i < ak_variant_count(); i++)
        if (ak_variant_at(i) == variant && (target->profile.disabled_variants >> i & 1))
            return ak_fail(AK_ERROR_UNSUPPORTED, "it is disabled");
    if (variant->api && variant->api != target->facts.api)
        return ak_fail(AK_ERROR_UNSUPPORTED, "it needs %s",
                       variant->api == AK_API_VULKAN ? "Vulkan" : "OpenCL");
    return variant->check_device ? variant->check_device(&target->facts) : AK_OK;
}

const char *const ak_tuning_phase_words[AK_TUNING_PHASE_COUNT] = {
    [AK_TUNING_PREFILL] = "prefill", [AK_TUNING_SHORT] = "short", [AK_TUNING_DECODE] = "decode"};

static bool covers(const ak_tuning *tuning, const ak_variant *variant, uint32_t dtype,
                   uint32_t size)
{
    return tuning->variant == variant && (!tuning->dtype || tuning->dtype == dtype) &&
           size >= tuning->min_size && (!tuning->max_size || size <= tuning->max_size);
}

static bool gives_values(const ak_tuning *tuning, const ak_variant *variant, uint32_t dtype,
                         uint32_t size, ak_tuning_phase phase)
{
    return (!tuning->phase || tuning->phase == phase || tuning->phase == AK_TUNING_DECODE) &&
           covers(tuning, variant, dtype, size);
}

void ak_target_find_tuning(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                           uint32_t size, ak_tuning_phase phase, ak_tunable_values *values)
{
    for (uint32_t i = 0; i < target->profile.tuning_count; i++) {
        const ak_tuning *tuning = &target->profile.tunings[i];
        if (!gives_values(tuning, variant, dtype, size, phase))
            continue;
        for (uint32_t t = 0; t < variant->tunable_count; t++)
            if (tuning->values.at[t])
                values->at[t] = tuning->values.at[t];
    }
}

void ak_target_name_tunings(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                            uint32_t size, ak_tuning_phase phase, char *text, size_t capacity)
{
    uint32_t decided = 0; /* a bit for each tunable */
    for (uint32_t count = target->profile.tuning_count; count > 0; count--) {
        const ak_tuning *tuning = &target->profile.tunings[count - 1];
        const ak_tuning_place *place = &tuning->place;
        const uint32_t before = decided;
        if (!place->origin || !gives_values(tuning, variant, dtype, size, phase))
            continue;
        for (uint32_t t = 0; t < variant->tunable_count; t++)
            decided |= tuning->values.at[t] ? 1u << t : 0;
        if (decided != before)
            ak_append(text, capacity, "%s%s: entry %u (\"%.100s\"): tuning %u",
                      before ? ", over " : "", place->origin, place->entry_number,
                      place->entry_name, place->number);
    }
}

/* The precedence of the latest tuning that prefers the variant, from 1; 0 when none does. */
static uint32_t preference_for(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                               uint32_t size, ak_tuning_phase phase)
{
    for (uint32_t count = target->profile.tuning_count; count > 0; count--) {
        const ak_tuning *tuning = &target->profile.tunings[count - 1];
        if (tuning->preferred && covers(tuning, variant, dtype, size) &&
            (!tuning->phase || tuning->phase == phase))
            return count;
    }
    return 0;
}

bool ak_target_user_prefers(const ak_target *target, const ak_variant *variant, uint32_t dtype,
                            uint32_t size, ak_tuning_phase phase)
{
    return preference_for(target, variant, dtype, size, phase) >
           target->profile.built_in_tuning_count;
}

uint32_t ak_target_rank_variants(const ak_target *target, ak_operation operation, uint32_t dtype,
                                 uint32_t size, ak_tuning_phase phase,
                                 const ak_variant *order[AK_MAX_VARIANTS], bool *is_preferred)
{
    uint32_t count = 0;
    uint32_t favourite = 0;
    uint32_t best_preference = 0;
    for (uint32_t i = 0; i < ak_variant_count(); i++) {
        const ak_variant *variant = ak_variant_at(i);
        if (variant->operation != operation || variant->manual ||
            (variant->api && variant->api != target->facts.api))
            continue;
        const uint32_t preference = preference_for(target, variant, dtype, size, phase);
        if (preference > best_preference) {
            best_preference = preference;
            favourite = count;
        }
        order[count++] = variant;
    }
    *is_preferred = favourite > 0;
    for (; favourite > 0; favourite--) {
        const ak_variant *moved = order[favourite];
        order[favourite] = order[favourite - 1];
        order[favourite - 1] = moved;
    }
    return count;
}

ak_status ak_target_check_group(const ak_target *target, uint32_t threads, uint32_t local_bytes)
{
    const ak_device_facts *facts = &target->facts;
    if (threads > facts->max_group_threads)
        return ak_fail(AK_ERROR_UNSUPPORTED, "its tiles need %u threads and the device allows %u",
                       threads, facts->max_group_threads);
    if (local_bytes > facts->local_memory_bytes)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "its tiles need %u bytes of local memory and the device has %u", local_bytes,
                       facts->local_memory_bytes);
    return AK_OK;
}

double ak_target_estimate_ns(const ak_target *target, bool on_matrix_units, double operations,
                             double bytes)
{
    const ak_profile *profile = &target->profile;
    return AK_MAX(operations / (on_matrix_units ? profile->matrix_gflops : profile->gflops),
                  bytes / profile->gigabytes_per_second);
}
