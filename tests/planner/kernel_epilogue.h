/* Follows a kernel's headers. It gives back the words that kernel_prelude.h took from host code. */
#undef args
#undef self

#include <string.h>

static inline kernel_context context_of(const ak_launch *launch)
{
    kernel_context started;
    memcpy(&started, launch->args, sizeof started.block);
    started.constant = started.thread = started.first_column = 0;
    return started;
}
