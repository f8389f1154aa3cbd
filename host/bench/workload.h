/* What `bench` and `tune` need to know of an operation beyond its `operation`. One without a row
 * in the table counts as bound by memory, and has no baseline. */
#ifndef HOST_BENCH_WORKLOAD_H
#define HOST_BENCH_WORKLOAD_H

#include "timing/baseline.h"

typedef struct workload {
    ak_operation id;
    /* A multiply-add is two, and work that a mask hides does not count. May be NULL. */
    double (*count_operations)(const problem *subject);
    /* Makes a case small and ragged, with inputs that expose a dropped element, but keeps the
     * programs that it needs. May be NULL. */
    void (*sharpen)(test_case *row);
    baseline_opener open_baseline; /* may be NULL */
} workload;

/* Never NULL. */
const workload *workload_of(const operation *kind);

/* Every tensor once. */
uint64_t workload_bytes(const problem *subject);

/* The least traffic that a call can have: that, less the keys and values that no query sees. */
uint64_t workload_traffic_bytes(const problem *subject);

/* The tensors that any implementation needs: every input, and the results. */
uint64_t workload_essential_bytes(const problem *subject);

/* Whether the case is one valid call, which can be repeated. */
bool case_can_be_timed(const test_case *row);

bool variant_uses_matrix_units(const char *variant);

#endif
