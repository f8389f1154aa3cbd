/* Device work as named tasks, so that a driver which crashes or hangs costs one of them. */
#ifndef HOST_ISOLATION_TASK_H
#define HOST_ISOLATION_TASK_H

#include "support/failure.h"

enum {
    TASK_OF_CASE = 1 << 0, /* its loss shows as the error of a case, so it is no incident */
    TASK_ON_HOST = 1 << 1  /* it calls no driver, and has no time limit */
};

typedef struct task {
    char name[400];  /* unique in a run, and fit to follow "while" */
    char device[32]; /* its id, or "" */
    char kind[96];   /* tasks of one kind on one device are given up together; may be "" */
    unsigned flags;  /* TASK_* */
} task;

/* `device` and `kind` may be NULL. With a device, the name ends in " on DEVICE". */
task task_named(unsigned flags, const char *device, const char *kind, const char *format, ...)
    PRINTS(4);

/* The failures of workers that no case shows. */
typedef struct incident_list {
    char *const *reasons;
    size_t count;
} incident_list;

#endif
