/* What `bench` and `tune` count of a case. */
#ifndef HOST_BENCH_WORKLOAD_H
#define HOST_BENCH_WORKLOAD_H

#include "cases/case.h"

/* Every tensor once. */
uint64_t workload_bytes(const problem *subject);

/* The least traffic that a call can have: that, less what it need not read. */
uint64_t workload_traffic_bytes(const case_builder *builder, const problem *subject);

/* The tensors that any implementation needs: every input, and the results. */
uint64_t workload_essential_bytes(const problem *subject);

/* Whether the case is one valid call, which can be repeated. */
bool case_can_be_timed(const test_case *row);

#endif
