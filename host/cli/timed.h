/* What `bench` and `tune` share. */
#ifndef HOST_CLI_TIMED_H
#define HOST_CLI_TIMED_H

#include "cli/commands.h"
#include "report/json.h"
#include "suite/runner.h"

/* Fills the report, and gives the exit status, with any complaint in failure_message(). */
typedef exit_status (*timed_work)(const invocation *call, const selection *chosen, fleet *group,
                                  cJSON *report);

/* Selects the cases and the devices, does the work, then prints and writes the report. */
exit_status run_timed_command(const invocation *call, const char *name, timed_work work,
                              void (*print)(const cJSON *report, FILE *stream));

run_settings run_settings_of(const invocation *call);

#endif
