#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for sigaction */
#endif

#include "support/interrupt.h"

#include "support/failure.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* A handler may do next to nothing, so it wakes a thread through this pipe. */
static int wake[2];

static void pass_on(int number)
{
    interrupt_announce();
    ssize_t written = write(wake[1], &number, sizeof number);
    (void)written;
}

static void *await_signal(void *unused)
{
    int number = 0;
    while (read(wake[0], &number, sizeof number) != sizeof number) {
    }
    interrupt_undo_all();
    /* Ending by the signal, not with a status, stops the calling shell's loop too. */
    (void)signal(number, SIG_DFL);
    (void)raise(number);
    _exit(128 + number);
    return unused;
}

/* A closed standard stream would lend its number to the next descriptor, which would then get what
 * is printed. */
static void fill_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        if (fcntl(stream, F_GETFD) < 0) {
            (void)open("/dev/null", O_RDONLY);
        }
    }
}

void interrupt_catch(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    pthread_t thread;
    fill_standard_streams();
    if (pipe(wake) != 0 || pthread_create(&thread, NULL, await_signal, NULL) != 0) {
        return;
    }
    (void)pthread_detach(thread);
    (void)fcntl(wake[0], F_SETFD, FD_CLOEXEC);
    (void)fcntl(wake[1], F_SETFD, FD_CLOEXEC);
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        struct sigaction action;
        if (sigaction(signals[index], NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
            action.sa_handler = pass_on;
            action.sa_flags = SA_RESTART;
            (void)sigaction(signals[index], &action, NULL);
        }
    }
}
