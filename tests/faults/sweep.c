/* Runs each scenario under each fault, for every N. */
#include <time.h>

#include "base/text.h"
#include "device/context.h"
#include "faults/scenario.h"

#define ONE(status) (1u << AK_ERROR_##status)

enum {
    MAX_SCENARIOS = 64,
    MAX_COMPLAINING_RUNS = 3 /* of one sweep */
};

typedef struct fault {
    const char *name;
    fault_kind kind;
    unsigned statuses;     /* that a call may fail with */
    const char *causes[2]; /* one of which its message names */
    bool only_lasts;
} fault;

/* OpenCL has one code for a device that lacks memory and for one that has faulted. */
static const fault faults[] = {
    {"host-memory", FAULT_HOST_MEMORY, ONE(OUT_OF_MEMORY), .causes = {"memory"}},
    {"file", FAULT_FILE, ONE(IO), .causes = {"Input/output error"}},
    {"driver-memory", FAULT_DRIVER_MEMORY, ONE(OUT_OF_MEMORY), .causes = {"out of host memory"}},
    {"device-memory", FAULT_DEVICE_MEMORY, ONE(OUT_OF_MEMORY) | ONE(DEVICE_LOST),
     .causes = {"out of device memory", "out of resources"}},
    {"lost-device", FAULT_LOST_DEVICE, ONE(DEVICE_LOST) | ONE(OUT_OF_MEMORY),
     .causes = {"was lost", "has faulted"}, .only_lasts = true},
    {"stall", FAULT_STALL, ONE(TIMEOUT), .causes = {"time"}},
    {"compiler", FAULT_COMPILER, ONE(COMPILE), .causes = {"the compiler's disk", "VkResult -13"}},
};

typedef struct sweep {
    const scenario *script;
    app user;
    app_handles prepared;
    char expected[TOLD_BYTES]; /* what the application is told when nothing fails */
} sweep;

static const char *fault_pattern;
static unsigned long run_count;

static ak_status run(sweep *state)
{
    state->user.told[0] = '\0';
    state->user.place->warning_count = 0;
    return state->script->run(&state->user);
}

static void reset(sweep *state)
{
    if (state->script->reset)
        expect_ok(state->script->reset(&state->user));
}

static void check_told(const sweep *state, const char *when)
{
    if (strcmp(state->user.told, state->expected) != 0)
        fault_complain("%s the application is told\n%sinstead of\n%s", when, state->user.told,
                       state->expected);
}

static void judge(const sweep *state, const fault *kind, ak_status status)
{
    const char *message = ak_last_error();
    if (status == AK_OK) {
        if (state->user.place->warning_count == 0)
            check_told(state, "with no warning,");
        return;
    }
    const bool names_cause =
        strstr(message, kind->causes[0]) || (kind->causes[1] && strstr(message, kind->causes[1]));
    if (!fault_has_struck() || !(kind->statuses >> status & 1) || !names_cause)
        fault_complain("the call fails as \"%s\": %s", ak_status_name(status), message);
}

static void expect_success(sweep *state, const char *when)
{
    if (run(state) == AK_OK)
        check_told(state, when);
    else
        fault_complain("%s it fails: %s", when, ak_last_error());
}

/* Destroys all but the context and what was prepared, and the device only if asked. */
static void release_work(sweep *state, bool closes_device)
{
    app_handles kept = state->prepared;
    kept.context = state->user.own.context;
    if (!closes_device)
        kept.device = state->user.own.device;
    app_release(&state->user.own, &kept);
}

/* When the library cannot learn that work has ended, it must leave its memory alone, and say so. */
static void reclaim_devices(sweep *state, bool may_be_abandoned)
{
    if (fault_close_abandoned_devices() == 0)
        return;
    if (!may_be_abandoned || state->user.place->warning_count == 0)
        fault_complain("a device is left to the driver without cause, or without a warning");
    state->user.own.context->has_stuck_device = false;
}

/* The same context works again, and so does the same device unless it was lost. Then a new device
 * finds nothing on the disk that it should not. */
static void recover(sweep *state)
{
    const bool has_same_device = state->user.own.device != NULL;
    if (state->script->resets_twice)
        reset(state);
    expect_success(state, "after the fault");
    release_work(state, true);
    if (state->script->starts_cold && has_same_device)
        expect_success(state, "on the next device");
}

/* False when the scenario has fewer chances for the fault. */
static bool try_chance(sweep *state, const fault *kind, unsigned chance, bool is_lasting)
{
    fault_describe("%s on %s, %s number %u%s", state->script->name, app_api, kind->name, chance,
                   is_lasting ? " and onwards" : "");
    const holdings before = holdings_now();
    if (state->script->starts_cold)
        app_empty_cache(&state->user);
    reset(state);

    fault_arm(kind->kind, chance, is_lasting);
    const ak_status status = run(state);
    judge(state, kind, status);
    release_work(state, is_lasting || status == AK_ERROR_DEVICE_LOST || !fault_has_struck());
    fault_disarm();
    reclaim_devices(state,
                    kind->kind == FAULT_STALL || (is_lasting && kind->kind != FAULT_LOST_DEVICE &&
                                                  kind->kind >= FAULT_DRIVER_MEMORY));
    /* A file cannot be removed from a disk that keeps failing. The cache does that later. */
    if (app_remove_temporaries(&state->user) > 0 && !(is_lasting && kind->kind == FAULT_FILE))
        fault_complain("a temporary file is left");

    const bool has_struck = fault_has_struck();
    if (has_struck)
        recover(state);
    app_release(&state->user.own, &state->prepared);
    holdings_expect(&before);
    run_count += has_struck;
    return has_struck;
}

/* Gives the number of runs with a complaint. */
static unsigned sweep_fault(sweep *state, const fault *kind, bool is_lasting)
{
    unsigned complaining = 0;
    bool has_struck = true;
    for (unsigned chance = 1; has_struck && complaining < MAX_COMPLAINING_RUNS; chance++) {
        has_struck = try_chance(state, kind, chance, is_lasting);
        complaining += fault_take_complaints() > 0;
    }
    return complaining;
}

static void prepare(sweep *state)
{
    const scenario *script = state->script;
    fault_describe("%s on %s, with no fault", script->name, app_api);
    state->user.work = workload_named(script->workload ? script->workload : "softmax");
    if (script->prepare)
        expect_ok(script->prepare(&state->user));
    state->prepared = state->user.own;
    reset(state);
    expect_ok(run(state));
    memcpy(state->expected, state->user.told, TOLD_BYTES);
    app_release(&state->user.own, &state->prepared);
}

static void sweep_scenario(void **test_state)
{
    static sweep state;
    state = (sweep){.script = *test_state};
    assert_int_equal(scratch_set_up((void **)&state.user.place), 0);
    const holdings before = holdings_now();
    const unsigned long runs_before = run_count;
    const clock_t start = clock();
    prepare(&state);
    const clock_t prepared = clock();
    unsigned complaining = fault_take_complaints();
    for (const fault *kind = faults; kind < faults + AK_COUNT(faults); kind++) {
        if (!ak_text_matches(kind->name, fault_pattern))
            continue;
        complaining += kind->only_lasts ? 0 : sweep_fault(&state, kind, false);
        complaining += sweep_fault(&state, kind, true);
    }
    app_release(&state.user.own, NULL);
    app_release(&state.user.lender, NULL);
    driver_disguise = (disguise){0};
    assert_int_equal(scratch_tear_down((void **)&state.user.place), 0);
    print_message("%s: %lu runs with a fault; CPU seconds: %.1f to compile, %.1f to run\n",
                  state.script->name, run_count - runs_before,
                  (double)(prepared - start) / CLOCKS_PER_SEC,
                  (double)(clock() - prepared) / CLOCKS_PER_SEC);
    assert_int_equal(complaining, 0);
    assert_int_equal(holdings_now().blocks, before.blocks);
    assert_int_equal(holdings_now().driver_objects, before.driver_objects);
    assert_true(run_count > runs_before || strcmp(fault_pattern, "*") != 0);
}

int run_sweeps(const char *pattern)
{
    static const scenario *const lists[] = {host_scenarios, device_scenarios};
    struct CMUnitTest tests[MAX_SCENARIOS];
    size_t count = 0;
    fault_pattern = pattern;
    for (size_t list = 0; list < AK_COUNT(lists); list++)
        for (const scenario *script = lists[list]; script->name && count < MAX_SCENARIOS; script++)
            if (!script->api || strcmp(script->api, app_api) == 0)
                tests[count++] = (struct CMUnitTest){.name = script->name,
                                                     .test_func = sweep_scenario,
                                                     .initial_state = (void *)script};
    const int failures = _cmocka_run_group_tests("sweeps", tests, count, NULL, NULL);
    print_message("%lu runs with a fault on %s\n", run_count, app_api);
    return failures;
}
