/* The child process's side. In any other process these do nothing. */
#ifndef HOST_ISOLATION_WORKER_H
#define HOST_ISOLATION_WORKER_H

#include "isolation/task.h"

#include <attnkit/attnkit.h>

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

/* Says that every step has been done. True in a worker, which must then report nothing. */
bool worker_finish(void);

/* For step.c. */
void worker_tell_place(const step *which);
void worker_tell_result(const step *which, const void *result, size_t size_bytes);
void worker_tell_cache_counts(void);

#endif
