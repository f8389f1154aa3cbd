/* The commands, and what they share. */
#ifndef HOST_CLI_COMMANDS_H
#define HOST_CLI_COMMANDS_H

#include "bench/bench.h"
#include "cli/options.h"
#include "isolation/supervisor.h"
#include "model/calls.h"
#include "ops/table.h"
#include "report/json.h"
#include "suite/runner.h"

/* What main gives a command. */
typedef struct invocation {
    const command_line *line;
    ak_context *context;
    ak_context_params context_params;
    FILE *prose;         /* standard output, unless a report goes there */
    const void *subject; /* a timed command's own, for its `work` */
} invocation;

exit_status command_devices(const invocation *call);
exit_status command_check(const invocation *call);
exit_status command_bench(const invocation *call);
exit_status command_tune(const invocation *call);
exit_status command_compare(const invocation *call);
exit_status command_compute(const invocation *call);
exit_status command_model(const invocation *call);
exit_status command_fit(const invocation *call);
exit_status command_verify(const invocation *call);
exit_status command_cache(const invocation *call);
exit_status command_compile(const invocation *call);
exit_status command_contribute(const invocation *call);

/* Before a command's name: `contribute` started this process, which is no worker but ends with it.
 */
#define STEP_ARGUMENT "--as-step"

/* Refuses an output that cannot be written or would replace another file of the command, and keeps
 * `prose` out of a piped one. `groups` are the command's. */
bool check_destinations(const command_line *line, unsigned groups, FILE **prose);

/* For a command with no workers: gives the report the "cache" and "cases" that all must have,
 * writes it to --json, and frees it. */
bool write_plain_report(const invocation *call, cJSON *report);

/* Prints failure_message() on standard error and passes `status` on. */
exit_status complain(exit_status status);
#define COMPLAIN(status, ...) (failure_set(__VA_ARGS__), complain(status))

/* Keeps one line up to date on standard error, or in a log adds one now and then. */
void progress_show(const char *stage, size_t done, size_t total, const char *name);
void progress_clear(void);

/* Call it before the first device work, which must all be in tasks. The command's own process has
 * workers do them, and returns once they can be recalled. A worker, or --in-process, returns at
 * once. Call supervision_free last, in any event. */
bool isolate(const invocation *call, supervision *work);

/* As foreign_open, for --kernel. Call foreign_close in any event. */
exit_status open_kernel(const invocation *call, foreign *judge);

run_settings run_settings_of(const invocation *call);

/* With the workers' counts. */
ak_cache_info describe_cache(const invocation *call, const supervision *work);

/* The cases that the command line asks for. A selection of the user's own points into it. */
typedef struct case_request {
    selection chosen;
    test_case own;
    char own_name[64];
    int32_t *own_lengths;
    model_calls calls;
} case_request;

/* Call case_request_free in any event. */
bool case_request_create(case_request *request, const command_line *line);
void case_request_free(case_request *request);

/* What the command line says of a model's calls. */
call_settings call_settings_of(const command_line *line);

/* The operation that the first operand names, and its options. NULL when there is none, or when an
 * option is not its own. */
const operation *operation_request(const command_line *line, const char *command,
                                   problem_options *options);

/* What --export does. */
exit_status export_selection(const command_line *line, const selection *chosen);

/* What --list does. */
exit_status list_cases(const command_line *line, const selection *chosen);

/* An error outranks a failure, and when nothing passed the whole is a skip. */
exit_status judge_benches(const device_bench *benches, size_t count, const command_line *line);

typedef struct timed_command {
    const char *name;
    /* Refuses bad input before any work is done. May be NULL. */
    bool (*vet)(const invocation *call, const selection *chosen);
    /* Fills the report, and gives the exit status, with any complaint in failure_message(). */
    exit_status (*work)(const invocation *call, const selection *chosen, fleet *group,
                        cJSON *report);
    void (*print)(const cJSON *report, FILE *stream);
} timed_command;

/* Selects the devices, does the work, then prints and writes the report. */
exit_status run_timed_work(const invocation *call, const selection *chosen,
                           const timed_command *command);

/* The same for the cases that the command line selects. */
exit_status run_timed_command(const invocation *call, const timed_command *command);

#endif
