/* Which of a command's options belong to which operation. */
#include "cli/options.h"

static const struct {
    ak_operation id;
    unsigned groups;
} owners[] = {
    {AK_OP_ATTENTION, GROUP_ATTENTION | GROUP_SCALE},
    {AK_OP_SOFTMAX, GROUP_SCALE},
    {AK_OP_LINEAR_ATTENTION, GROUP_SHIFT},
    {AK_OP_CROSS_ENTROPY, GROUP_CHUNK},
    {AK_OP_SAMPLE, GROUP_CHUNK | GROUP_SAMPLE},
};

bool command_line_suits(const command_line *line, const operation *kind)
{
    unsigned foreign = GROUPS_OF_OPERATIONS;
    for (size_t index = 0; index < COUNT_OF(owners); index++) {
        foreign &= owners[index].id == kind->id ? ~owners[index].groups : ~0U;
    }
    const char *stray = command_line_find(line, foreign);
    return !stray || FAIL("%s takes no option %s", kind->name, stray);
}
