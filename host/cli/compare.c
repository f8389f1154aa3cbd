#include "cli/commands.h"
#include "report/changes.h"

static exit_status report_changes(const invocation *call, const cJSON *before, const cJSON *after)
{
    const command_line *line = call->line;
    cJSON *changes = changes_find(before, after);
    changes_print(changes, call->prose);
    (void)fflush(call->prose);
    exit_status status = changes_gate(changes, line->max_slowdown);
    if (status != EXIT_PASSED) {
        (void)complain(status);
    }
    if (!line->json) {
        cJSON_Delete(changes);
    } else if (!write_plain_report(call, changes)) {
        status = complain(status == EXIT_PASSED ? EXIT_BAD_INPUT : status);
    }
    return status;
}

exit_status command_compare(const invocation *call)
{
    const command_line *line = call->line;
    if (line->operand_count != 2) {
        return COMPLAIN(EXIT_BAD_INPUT,
                        "compare needs two reports of `attnkit bench --json`: OLD.json NEW.json");
    }
    if (line->json && (system_same_file(line->json, line->operands[0]) ||
                       system_same_file(line->json, line->operands[1]))) {
        return COMPLAIN(EXIT_BAD_INPUT, "--json would replace the report %s", line->json);
    }
    cJSON *before = changes_read_report(line->operands[0]);
    cJSON *after = before ? changes_read_report(line->operands[1]) : NULL;
    exit_status status = after ? report_changes(call, before, after) : complain(EXIT_BAD_INPUT);
    cJSON_Delete(before);
    cJSON_Delete(after);
    return status;
}
