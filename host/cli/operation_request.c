#include "cli/commands.h"
#include "operation/attention.h"

const operation *operation_request(const command_line *line, const char *command,
                                   problem_options *options)
{
    const operation *kind = operation_named(line->operands[0]);
    if (!kind) {
        failure_set("there is no operation \"%s\"; see `attnkit %s --help`", line->operands[0],
                    command);
        return NULL;
    }
    *options = line->problem;
    options->layout_given = command_line_has(line, "--layout");
    if (options->out_layout.set && options->layout == LAYOUT_THD) {
        failure_set("--out-layout cannot go with --layout thd");
        return NULL;
    }
    const char *stray = options->rounded_scores
                            ? "--rounded-scores"
                            : command_line_find(line, GROUP_ATTENTION | GROUP_FILES);
    if (stray && kind != &attention_operation) {
        failure_set("%s takes no option %s", kind->name, stray);
        return NULL;
    }
    return command_line_suits(line, kind) ? kind : NULL;
}
