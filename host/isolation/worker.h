/* Doing and recalling tasks.
 *
 * The same code runs in every process. A worker does the tasks that are due and records their
 * results with its parent. After a crash the next worker recalls those and goes on. At the end the
 * parent, for which no task is ever due, recalls them all and reports. So whatever calls a driver
 * must come after TASK_DUE. In a process that is neither, every task is due and nothing is kept. */
#ifndef HOST_ISOLATION_WORKER_H
#define HOST_ISOLATION_WORKER_H

#include "isolation/ledger.h"

#include <attnkit/attnkit.h>

typedef enum task_state {
    TASK_DUE,
    TASK_DONE,
    TASK_LOST,    /* it took a worker down; this and the next leave why in failure_message() */
    TASK_GIVEN_UP /* too many others did */
} task_state;

/* Of a task that is done, gives the result, which lasts as long as the command. May be NULL. */
task_state task_recall_packet(const task *which, packet_reader *result);

/* The same for a struct that holds no pointer. It is untouched unless the task is done. */
task_state task_recall(const task *which, void *result, size_t size_bytes);

/* For a task that a new worker has to do again, such as opening a device: whether it may. If not,
 * failure_message() says why. */
bool task_may_run(const task *which);

bool task_was_lost(const task *which);

/* Between these, the task takes the blame for what happens on this thread. Tasks nest, up to four
 * deep. Do not wait inside one for another thread's. */
void task_enter(const task *which);
void task_leave(void);

/* Marks the task as done. */
void task_record(const task *which, const void *result, size_t size_bytes);

/* The seconds that earlier workers spent, not counting their hangs. */
double tasks_earlier_seconds(void);

/* From now on tasks are recalled from the ledger, and with `is_closed` none is due. */
void tasks_use_ledger(const ledger *known, bool is_closed);

/* The rest is the child process's side, and does nothing in any other. */

/* Call it first. If a supervisor started this process, takes over its ledger and gives true. */
bool worker_begin(void);
bool worker_is_this_process(void);

/* Names the context whose cache counts go into the report. */
void worker_count_programs_of(ak_context *context);

/* For the library's log: a line is progress, and may mean that the counts have changed. */
void worker_note_log(void);

/* A call that has returned is progress. After a timeout or a lost device the driver is not trusted
 * again: the worker ends here, as if it had crashed. */
void worker_note_status(ak_status status, const char *message);

/* Has the parent remove the folder if this process does not get to. NULL withdraws it. */
void worker_note_folder(const char *folder);

/* Says that every task has been done. True in a worker, which must then report nothing. */
bool worker_finish(void);

#endif
