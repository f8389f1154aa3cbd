/* Times work on a device: warm clocks, many calls a submission, and contenders that take turns. */
#ifndef HOST_TIMING_TIMING_H
#define HOST_TIMING_TIMING_H

#include "fleet/fleet.h"
#include "isolation/worker.h"

#include <attnkit/tuning.h>

enum {
    MIN_REPEATS = 3,
    MAX_REPEATS = 1000
};

/* Of one call. */
typedef struct timing {
    double ms;     /* the median; NaN when there is no time */
    double spread; /* the interquartile range over the median */
    double min_ms, max_ms;
    size_t sample_count, calls_per_sample;
} timing;

timing timing_none(void);

/* Sorts the samples. */
timing timing_of(double *samples_ms, size_t count);

/* Whether samples with that spread vary too much for their median to be quoted. */
bool spread_is_too_wide(double spread);

/* Whether the middle halves of two timings lie apart, and their medians by 3% at least. */
bool timing_is_slower(const timing *subject, const timing *other);

/* Has one of the two functions, which leave the cause of a failure in failure_message(). */
typedef struct contender {
    /* Records the contender's `call`th call. */
    ak_status (*record)(void *user, ak_stream *stream, size_t call);
    /* Runs and times calls whose work a stream does not see. */
    ak_status (*measure)(void *user, size_t call_count, double *seconds);
    void *user;
    const task *blamed; /* for a crash in its turn; NULL leaves that to the caller's task */

    size_t call_count;
    timing result;
    ak_status status; /* a contender that fails has no time */
    char message[512];
} contender;

contender contender_of_ceiling(ak_ceiling *ceiling);

typedef struct stopwatch {
    const fleet_device *on;
    int repeats;        /* 0: as many as fit in a few seconds, up to 21 */
    ak_ceiling *heater; /* heavy work that raises a GPU's clocks */
    double best_heater_ms;
} stopwatch;

/* The device must be open. Call stopwatch_close in any event. */
ak_status stopwatch_open(stopwatch *watch, const fleet_device *on, int repeats);
void stopwatch_close(stopwatch *watch);

/* Times the contenders, whose programs must all be built. False when the clocks never settled. */
bool stopwatch_race(stopwatch *watch, contender *contenders, size_t count);

/* What the host sees of one call, as medians; NaN when it cannot be told. */
typedef struct host_timing {
    double record_us;  /* to record it */
    double latency_ms; /* to record it, submit it and see it finished */
} host_timing;

host_timing stopwatch_time_host(const stopwatch *watch, contender *runner);

#endif
