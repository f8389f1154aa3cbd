/* What the two forms of `verify` share. */
#ifndef HOST_CLI_VERIFY_H
#define HOST_CLI_VERIFY_H

#include "cli/commands.h"
#include "report/verify.h"

/* Judges the files of a command line. Free the set and the report, which start zeroed, in any
 * event. */
bool verify_files(const command_line *line, tensor_set *set, verify_report *report);
void verify_report_free(verify_report *report);

/* Whether the last operand is a folder from `check --export`, after at most an operation. */
bool names_an_export(const command_line *line);
exit_status verify_export(const invocation *call);

/* Of one problem. */
bool verify_write_junit(const invocation *call, const verify_report *judged);

#endif
