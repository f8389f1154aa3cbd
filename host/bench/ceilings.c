#include "bench/ceilings.h"

#include "operation/trial.h"

#include <stdio.h>

const char *ceiling_name(ak_ceiling_kind kind)
{
    static const char *const names[CEILING_COUNT] = {[AK_CEILING_BANDWIDTH] = "bandwidth",
                                                     [AK_CEILING_F32] = "f32",
                                                     [AK_CEILING_MATRIX] = "matrix"};
    return names[kind];
}

static ak_ceiling *create_ceiling(const task *measuring, ak_device *device, ak_ceiling_kind kind)
{
    ak_ceiling *ceiling = NULL;
    if (task_may_run(measuring)) {
        task_enter(measuring);
        (void)noting_failure(ak_ceiling_create(device, kind, &ceiling));
        task_leave();
    }
    return ceiling;
}

void ceilings_measure(stopwatch *watch, ceiling_outcome outcomes[CEILING_COUNT])
{
    contender runners[CEILING_COUNT];
    ak_ceiling_kind kinds[CEILING_COUNT];
    task tasks[CEILING_COUNT];
    size_t count = 0;
    for (ak_ceiling_kind kind = AK_CEILING_BANDWIDTH; kind <= AK_CEILING_MATRIX; kind++) {
        tasks[kind] =
            task_named(0, watch->on->info.id, NULL, "measuring the %s ceiling", ceiling_name(kind));
        ak_ceiling *ceiling = create_ceiling(&tasks[kind], watch->on->device, kind);
        if (ceiling) {
            kinds[count] = kind;
            runners[count] = contender_of_ceiling(ceiling);
            runners[count++].blamed = &tasks[kind];
        } else {
            (void)snprintf(outcomes[kind].reason, sizeof outcomes[kind].reason, "%s",
                           failure_message());
        }
    }
    (void)stopwatch_race(watch, runners, count);
    for (size_t index = 0; index < count; index++) {
        ceiling_outcome *outcome = &outcomes[kinds[index]];
        uint64_t work = 0;
        (void)ak_ceiling_get_work(runners[index].user, &work);
        outcome->per_second = (double)work / runners[index].result.ms * 1e3;
        outcome->spread = runners[index].result.spread;
        (void)snprintf(outcome->reason, sizeof outcome->reason, "%.300s", runners[index].message);
        ak_ceiling_destroy(runners[index].user);
    }
}
