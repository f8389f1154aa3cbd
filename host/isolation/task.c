#include "isolation/task.h"

#include <stdarg.h>
#include <stdio.h>

task task_named(unsigned flags, const char *device, const char *kind, const char *format, ...)
{
    task made = {.flags = flags};
    char action[sizeof made.name - sizeof made.device - 4];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    (void)snprintf(made.device, sizeof made.device, "%s", device ? device : "");
    (void)snprintf(made.kind, sizeof made.kind, "%s", kind ? kind : "");
    (void)snprintf(made.name, sizeof made.name, "%s%s%s", action, device ? " on " : "",
                   device ? device : "");
    return made;
}
