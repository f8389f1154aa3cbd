#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for sigaction */
#endif

#include "support/crash.h"

#include "support/failure.h"

#include <signal.h>
#include <unistd.h>

static void report(int number)
{
    (void)number;
    ssize_t written = write(STDERR_FILENO, CRASH_MESSAGE, sizeof CRASH_MESSAGE - 1);
    (void)written;
    _exit(EXIT_BROKE_DOWN);
}

void crash_report_from_now(void)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        struct sigaction action;
        /* A sanitizer's handler has more to say, so it stays. */
        if (sigaction(signals[index], NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
            action.sa_handler = report;
            (void)sigaction(signals[index], &action, NULL);
        }
    }
}
