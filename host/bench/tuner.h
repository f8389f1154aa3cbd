/* Finds the fastest right candidate for a class of problems. */
#ifndef HOST_BENCH_TUNER_H
#define HOST_BENCH_TUNER_H

#include "suite/runner.h"
#include "timing/timing.h"

typedef struct candidate {
    ak_plan_options options;
    outcome verdict; /* a pass until it fails on a case; one that is not a pass has no time */
    bool is_present_choice; /* what the library plans when nobody tells it */
    bool ran_out_of_time;
    timing time; /* the geometric mean over the cases that were timed */
} candidate;

/* The strings belong to the caller. */
typedef struct tuning_class {
    const char *name;
    test_case *cases;
    size_t case_count;
    size_t timed_case_count; /* fewer when the time ran out */
    candidate *candidates;
    size_t candidate_count;
} tuning_class;

/* The result is valid until the next is added. */
candidate *tuning_class_add_candidate(tuning_class *group, const ak_plan_options *options);

/* Builds every candidate, checks it on a case made to expose mistakes and on each of the class's
 * own, and times those that were right. Nothing new is begun after `deadline`, by system_seconds.
 */
void tuning_class_run(tuning_class *group, stopwatch *watch, const run_settings *settings,
                      double deadline);

/* The earliest candidate that is within noise of the fastest. NULL, with the cause in
 * failure_message(), when none has a finite time. */
const candidate *tuning_class_pick(const tuning_class *group);

#endif
