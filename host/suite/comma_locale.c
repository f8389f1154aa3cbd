/* An application may run in a locale that writes 0,5. That must change neither what is compiled
 * nor the key that it is cached under. */
#include "suite/parts.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

static bool enter_comma_locale(void)
{
    static const char *const names[] = {"de_DE.UTF-8", "de_DE", "fr_FR.UTF-8", "de-DE"};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        if (setlocale(LC_NUMERIC, names[index]) && strcmp(localeconv()->decimal_point, ",") == 0) {
            return true;
        }
    }
    return false;
}

/* A failure to plan is met again, and reported, in the other locale. */
static void cache_in_c_locale(const prepared_case *prepared, const target *where,
                              const run_settings *settings)
{
    const problem *subject = &prepared->subject;
    ak_plan_options options = plan_options_for(prepared->row, where->variant, settings);
    ak_plan *plan = NULL;
    if (subject->operation->plan(subject, where->on->device, &options, &plan) == AK_OK) {
        ak_plan_destroy(plan);
    }
}

/* Also fails when there is a disk cache and it did not serve the plan. */
static outcome run_in_new_context(const prepared_case *prepared, const target *where,
                                  const run_settings *settings, uint32_t more_flags)
{
    ak_context_params params = *settings->context_params;
    params.flags |= more_flags;
    ak_plan_options options = plan_options_for(prepared->row, where->variant, settings);
    ak_cache_info cache = {.struct_size = sizeof cache};
    ak_context *context = NULL;
    fleet_device member = {.info = where->on->info};
    attempt state = {0};
    if (noting_failure(ak_context_create(&params, &context)) != AK_OK ||
        noting_failure(ak_cache_get_info(context, &cache)) != AK_OK ||
        fleet_open_device(context, &member) != AK_OK) {
        outcome_end(&state.result, STATUS_ERROR);
    } else {
        attempt_start(&state, prepared, member.device, member.stream, &options);
    }
    if (state.result.status == STATUS_PASS && cache.entry_count > 0 &&
        state.run.plan_info.compiled_count > 0) {
        failure_set("a program cached in the C locale was compiled again");
        outcome_end(&state.result, STATUS_FAIL);
    }
    attempt_close(&state);
    fleet_close_device(&member);
    ak_context_destroy(context);
    return state.result;
}

outcome run_in_comma_locale(const prepared_case *prepared, const target *where,
                            const run_settings *settings)
{
    outcome result = {0};
    cache_in_c_locale(prepared, where, settings);
    if (enter_comma_locale()) {
        result = run_in_new_context(prepared, where, settings, AK_CONTEXT_NO_CACHE);
    } else {
        failure_set("no locale with a decimal comma, such as de_DE.UTF-8, is installed");
        outcome_end(&result, STATUS_SKIP);
    }
    if (result.status == STATUS_PASS) {
        result = run_in_new_context(prepared, where, settings, 0);
    }
    (void)setlocale(LC_NUMERIC, "C");
    return result;
}
