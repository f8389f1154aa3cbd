/* Device work as named steps, so that a driver which crashes or hangs costs one of them.
 *
 * The same code runs in every process. A worker does the steps that are due and records their
 * results with its parent. After a crash the next worker recalls those and goes on. At the end the
 * parent, for which no step is ever due, recalls them all and reports. So whatever calls a driver
 * must come after STEP_DUE. In a process that is neither, every step is due and nothing is kept. */
#ifndef HOST_ISOLATION_TASK_H
#define HOST_ISOLATION_TASK_H

#include "support/failure.h"
#include "support/packet.h"

enum {
    STEP_OF_CASE = 1 << 0, /* its loss shows as the error of a case, so it is no incident */
    STEP_ON_HOST = 1 << 1  /* it calls no driver, and has no time limit */
};

typedef struct step {
    char name[400];  /* unique in a run, and fit to follow "while" */
    char device[32]; /* its id, or "" */
    char kind[96];   /* steps of one kind on one device are given up together; may be "" */
    unsigned flags;  /* STEP_* */
} step;

/* `device` and `kind` may be NULL. With a device, the name ends in " on DEVICE". */
step step_named(unsigned flags, const char *device, const char *kind, const char *format, ...)
    PRINTS(4);

typedef enum step_state {
    STEP_DUE,
    STEP_DONE,
    STEP_LOST,    /* it took a worker down; this and the next leave why in failure_message() */
    STEP_GIVEN_UP /* too many others did */
} step_state;

/* Of a step that is done, gives the result, which lasts as long as the command. May be NULL. */
step_state step_recall_packet(const step *which, packet_reader *result);

/* The same for a struct that holds no pointer. It is untouched unless the step is done. */
step_state step_recall(const step *which, void *result, size_t size_bytes);

/* For a step that a new worker has to do again, such as opening a device: whether it may. If not,
 * failure_message() says why. */
bool step_may_run(const step *which);

bool step_was_lost(const step *which);

/* Between these, the step takes the blame for what happens on this thread. Steps nest, up to four
 * deep. Do not wait inside one for another thread's. */
void step_enter(const step *which);
void step_leave(void);

/* Marks the step as done. */
void step_record(const step *which, const void *result, size_t size_bytes);

/* The failures of workers that no case shows. */
typedef struct incident_list {
    char *const *reasons;
    size_t count;
} incident_list;

/* The seconds that earlier workers spent, not counting their hangs. */
double steps_earlier_seconds(void);

/* From now on steps are recalled from the ledger, and with `is_closed` none is due. */
struct ledger;
void steps_use_ledger(const struct ledger *known, bool is_closed);

#endif
