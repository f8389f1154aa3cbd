#include "cli/commands.h"

static const struct {
    ak_operation id;
    unsigned groups;
} owners[] = {
    {AK_OP_ATTENTION, GROUP_ATTENTION | GROUP_SCALE | GROUP_FILES},
    {AK_OP_SOFTMAX, GROUP_SCALE},
    {AK_OP_LINEAR_ATTENTION, GROUP_SHIFT},
    {AK_OP_CROSS_ENTROPY, GROUP_CHUNK},
    {AK_OP_SAMPLE, GROUP_CHUNK | GROUP_SAMPLE},
};

/* Refuses an option that belongs to another operation. */
static bool check_options(const command_line *line, const operation *kind)
{
    unsigned foreign = GROUPS_OF_OPERATIONS | GROUP_FILES;
    for (size_t index = 0; index < COUNT_OF(owners); index++) {
        foreign &= owners[index].id == kind->id ? ~owners[index].groups : ~0U;
    }
    const char *stray = line->problem.rounded_scores && kind->id != AK_OP_ATTENTION
                            ? "--rounded-scores"
                            : command_line_find(line, foreign);
    return !stray || FAIL("%s takes no option %s", kind->name, stray);
}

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
    return check_options(line, kind) ? kind : NULL;
}
