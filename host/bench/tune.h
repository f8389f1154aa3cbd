/* Tunes one device: sorts the cases into classes, races each class, and saves the winners. */
#ifndef HOST_BENCH_TUNE_H
#define HOST_BENCH_TUNE_H

#include "bench/tuner.h"

typedef struct tune_settings {
    run_settings run;    /* its tunables, with `variant`, are one more candidate */
    const char *variant; /* only it joins the portable default and the present choice */
    int repeats;
    double deadline;  /* by system_seconds */
    const char *path; /* where winners are saved; NULL: nowhere */
} tune_settings;

typedef struct tuned_class {
    tuning_class group;
    ak_candidate_list *list; /* owns the strings, unless they were recalled */
    const candidate *pick;
    bool is_classified;
    bool is_saved;
    bool ran_out_of_time;
    exit_status status;
    char reason[1024]; /* why there is no pick, or it was not saved */
} tuned_class;

typedef struct device_tuning {
    const fleet_device *on;
    tuned_class *classes; /* a case that has no class stands as one of its own, without a pick */
    size_t class_count;
} device_tuning;

/* Opens and closes the device. */
device_tuning tune_device(ak_context *context, fleet_device *on, const selection *chosen,
                          const tune_settings *settings);
void device_tuning_free(device_tuning *tuning);

/* Keep everything but the cases, and bring it back if the task is done. */
void tuned_class_record(const tuned_class *tuned, const task *which);
task_state tuned_class_recall(tuned_class *tuned, const task *which);

/* Sets the pick of a class that has run, or else the status and the reason. */
void tuned_class_decide(tuned_class *tuned);

#endif
