/* Copies of a problem on a device, which calls take in turn so that no cache holds their inputs. */
#ifndef HOST_BENCH_ROTATION_H
#define HOST_BENCH_ROTATION_H

#include "operation/trial.h"
#include "timing/timing.h"

typedef struct rotation {
    trial *copies;
    size_t count;
} rotation;

/* `options` must be able to plan the problem. Call rotation_close in any event. */
ak_status rotation_open(rotation *inputs, const problem *subject, const fleet_device *on,
                        const ak_plan_options *options);
void rotation_close(rotation *inputs);

/* A plan with a workspace of its own, so that several can share one rotation. */
typedef struct rotating_plan {
    const rotation *inputs;
    ak_plan *plan;
    ak_buffer *workspace;
} rotating_plan;

/* Call rotating_plan_close in any event. */
ak_status rotating_plan_open(rotating_plan *run, const rotation *inputs,
                             const ak_plan_options *options);
void rotating_plan_close(rotating_plan *run);

contender contender_of_plan(rotating_plan *run);

#endif
