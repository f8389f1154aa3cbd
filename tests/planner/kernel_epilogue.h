/* Follows a kernel's headers. It gives back the words that kernel_prelude.h took from host code. */
#undef args
#undef self

#include <string.h>

static inline launch launch_of(const ak_step *step)
{
    launch started;
    memcpy(&started, step->args, sizeof started.block);
    started.constant = started.thread = started.first_column = 0;
    return started;
}
