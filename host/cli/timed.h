/* What `bench` and `tune` share. */
#ifndef HOST_CLI_TIMED_H
#define HOST_CLI_TIMED_H

#include "cli/commands.h"
#include "report/json.h"

typedef struct timed_command {
    const char *name;
    /* Refuses bad input before any work is done. May be NULL. */
    bool (*vet)(const invocation *call, const selection *chosen);
    /* Fills the report, and gives the exit status, with any complaint in failure_message(). */
    exit_status (*work)(const invocation *call, const selection *chosen, fleet *group,
                        cJSON *report);
    void (*print)(const cJSON *report, FILE *stream);
} timed_command;

/* Selects the cases and the devices, does the work, then prints and writes the report. */
exit_status run_timed_command(const invocation *call, const timed_command *command);

#endif
