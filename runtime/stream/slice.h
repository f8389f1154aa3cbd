/* Cuts launches into dispatches and submissions that stay short, and learns from how long they
 * took.
 */
#ifndef AK_STREAM_SLICE_H
#define AK_STREAM_SLICE_H

#include "plan/launch.h"

typedef struct ak_slice_limits {
    double slice_ns;          /* the device time to aim at for one submission */
    uint32_t compute_units;   /* this many groups, a wave, fill the device */
    uint32_t max_group_count; /* of one dispatch */
} ak_slice_limits;

/* A program's measured time over the planner's estimate. Both start at 1. */
typedef struct ak_slice_factors {
    double proven;  /* which launches that are upper bounds can only raise */
    double typical; /* which they lower too */
} ak_slice_factors;

/* What is left of a launch. */
typedef struct ak_slice_work {
    const ak_launch *launch;
    uint32_t first_group;
    ak_slice_factors factors;
    void *program; /* only compared and handed back */
} ak_slice_work;

enum {
    AK_SLICE_MAX_SHARES = 8
};

/* One program's part of a submission. */
typedef struct ak_slice_share {
    void *program;
    double nominal_ns;  /* at the planner's speeds */
    double expected_ns; /* with the time factor that held when it was recorded */
    bool is_upper_bound;
} ak_slice_share;

/* What a submission holds. All zero is an empty one. */
typedef struct ak_slice_tally {
    uint32_t dispatch_count;
    uint32_t share_count;
    double expected_ns;
    ak_slice_share shares[AK_SLICE_MAX_SHARES];
} ak_slice_tally;

/* How many groups the next dispatch should take. 0, never for an empty tally: submit first. */
uint32_t ak_slice_next(const ak_slice_limits *limits, const ak_slice_tally *tally,
                       const ak_slice_work *work);

void ak_slice_add(const ak_slice_limits *limits, ak_slice_tally *tally, const ak_slice_work *work,
                  uint32_t group_count);

bool ak_slice_is_full(const ak_slice_limits *limits, const ak_slice_tally *tally);

/* Corrects the factors of a share's program, once its submission has taken `measured_ns`. */
void ak_slice_correct(const ak_slice_tally *tally, const ak_slice_share *share, double measured_ns,
                      ak_slice_factors *factors);

#endif
