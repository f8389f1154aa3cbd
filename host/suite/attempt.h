/* One prepared case on one device with one set of plan options, and the verdict on it. */
#ifndef HOST_SUITE_ATTEMPT_H
#define HOST_SUITE_ATTEMPT_H

#include "cases/prepared.h"
#include "isolation/worker.h"
#include "operation/trial.h"
#include "reference/compare.h"

typedef enum case_status {
    STATUS_PASS,
    STATUS_FAIL, /* wrong numbers, or a broken promise */
    STATUS_SKIP,
    STATUS_ERROR, /* the library or the driver failed */
    STATUS_COUNT
} case_status;

/* "pass" and so on. */
const char *case_status_name(case_status status);

/* Holds no pointer, so that it can be sent from another process. */
typedef struct outcome {
    case_status status;
    ak_status cause; /* of a skip or an error, when the library gave one */
    double ms;       /* the wall time of one call; not a benchmark */
    double worst_fraction, max_difference;
    int64_t checked_rows, total_rows;
    relative_errors relative; /* when the case asks for them */
    char worst[224];          /* the element nearest to its limit, or furthest beyond it */
    char tunables[160];       /* those in use */
    char note[128];           /* how somebody else's kernel was given it */
    char message[1024];       /* why it did not pass */
} outcome;

/* Starts zeroed, and must not be moved. */
typedef struct attempt {
    outcome result;
    trial run; /* open while the result is a pass, for timing it */
    ak_stream *stream;
    array first_outputs[MAX_SLOTS];
} attempt;

/* Opens the trial, and runs and judges the prepared case's first round. */
void attempt_start(attempt *state, const prepared_case *prepared, ak_device *device,
                   ak_stream *stream, const ak_plan_options *options);

/* Runs and judges a later round, unless the attempt has already ended badly. */
void attempt_continue(attempt *state, const prepared_case *prepared);

/* Keeps the result. */
void attempt_close(attempt *state);

/* Ends an outcome with failure_message() as its reason. */
void outcome_end(outcome *result, case_status status);

/* Ends it as an error if its task was lost, and as a skip if that was given up. */
void outcome_end_by_task(outcome *result, task_state state);

#endif
