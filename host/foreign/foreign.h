/* Somebody else's kernel as the one target of `check` and `bench`. */
#ifndef HOST_FOREIGN_FOREIGN_H
#define HOST_FOREIGN_FOREIGN_H

#include "bench/bench.h"
#include "foreign/kernel.h"
#include "verify/judge.h"

enum {
    FOREIGN_TIMEOUT_SECONDS = 60
};

/* Zero is the default throughout. */
typedef struct foreign_request {
    const char *spec, *tensors;
    const char *save_dir;
    bool rounded_scores;
} foreign_request;

/* The plainest problem that the kernel takes. */
typedef struct taste {
    ak_dtype dtype;
    int64_t head_size, length;
    bool needs_causal;
} taste;

/* Must not be moved once open. */
typedef struct foreign {
    foreign_request request;
    kernel theirs;
    kernel_facts facts;
    taste takes;
    fleet_device device;
    target where;
    fleet group; /* of those two, for reports; never given to fleet_free */
    explanation *explanations;
    int hang_count;
} foreign;

/* Keeps the cases that a kernel can be given. With `rules`, adds those made for such kernels. */
void foreign_select(selection *chosen, const foreign_request *request,
                    const selection_rules *rules);

/* Loads the kernel and finds what it takes, in tasks. On failure, gives the exit status and leaves
 * the cause in failure_message(). Call foreign_close in any event. */
exit_status foreign_open(foreign *judge, const foreign_request *request);
void foreign_close(foreign *judge);

/* As run_cases. The first failures are explained. */
result_list foreign_check(foreign *judge, const selection *chosen, const run_settings *settings);

/* As bench_device. attnkit takes its turn on the device that `selector` names. */
device_bench foreign_bench(foreign *judge, ak_context *context, const char *selector,
                           const selection *chosen, const bench_settings *settings);

/* ---- The parts ---- */

/* A case that the kernel was given. Starts zeroed, but for the row, and must not be moved. */
typedef struct hearing {
    test_case row;
    submission given;
    verdict found;
    outcome result;
} hearing;

/* Each concession changes a row, or gives false where that would leave it pointless. */
typedef bool concession(test_case *row, const taste *takes);

/* Whether to run a case: one of the kernel's own operation, or any if `chosen` has none of those,
 * so that each says why it is skipped. */
bool foreign_runs(const foreign *judge, const selection *chosen, const test_case *row);

/* NULL when a kernel can be given the case. */
const char *foreign_why_not(const test_case *row);
guard_kind foreign_guard_of(const test_case *row);

/* A case at its size for this kernel, in its layout, and with the limits of foreign kernels. */
test_case foreign_adopt(const foreign *judge, const test_case *row);

/* Runs and judges the row as it is. Call hearing_free in any event. */
answer hearing_hold(hearing *heard, foreign *judge, uint64_t seed, guard_kind guard);
void hearing_free(hearing *heard);

/* The same on the nearest row that the kernel takes, which a note in the result then describes. */
void hearing_fit(hearing *heard, foreign *judge, const test_case *row, uint64_t seed);

/* Such as "f16 1x2x128x64, causal". */
void foreign_describe(const test_case *row, char *out, size_t capacity);

/* Of a case that fails: names the cause, shrinks it and saves it. */
void foreign_explain(foreign *judge, const selected_case *which, uint64_t seed, explanation *out);

/* The delta rule's side of these. Its concessions end with NULL. */
bool foreign_is_delta(const test_case *row);
const char *foreign_why_not_delta(const test_case *row);
test_case foreign_delta_taster(taste offer, bool has_beta);
extern concession *const foreign_delta_concessions[];

/* As task_recall, for the tasks of cases, in their order. */
task_state foreign_recall(foreign *judge, const task *which, void *result, size_t size_bytes);

#endif
