/* Runs selected cases on every target of a fleet. */
#ifndef HOST_SUITE_RUNNER_H
#define HOST_SUITE_RUNNER_H

#include "suite/parts.h"

/* Points into the selection and the fleet. */
typedef struct result_list {
    case_result *items;
    size_t count;
    size_t shared_count; /* results that are absent because another device gave them */
} result_list;

/* One result for each case on each target that has the case's operation. Free `items`. */
result_list run_cases(const selection *chosen, fleet *group, const run_settings *settings);

#endif
