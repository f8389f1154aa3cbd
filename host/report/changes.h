/* What changed between two reports of `bench`. */
#ifndef HOST_REPORT_CHANGES_H
#define HOST_REPORT_CHANGES_H

#include "report/json.h"
#include "support/failure.h"

#include <stdio.h>

enum {
    MAX_COMPARED_CASES = 10000
};

/* NULL, with the file and the cause in failure_message(), unless it is a report of `bench`. */
cJSON *changes_read_report(const char *path);

/* The report of `compare`. Cases pair by name, problem, API and device, or without the last two
 * when each report has one device. */
cJSON *changes_find(const cJSON *before, const cJSON *after);

/* `max_slowdown` is a ratio of times, or 0 for no gate. A gate also fails on a case that no longer
 * passes or is gone. Any status but EXIT_PASSED leaves its cause in failure_message(). */
exit_status changes_gate(const cJSON *changes, double max_slowdown);

void changes_print(const cJSON *changes, FILE *stream);

#endif
