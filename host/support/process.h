/* A second process of this executable, and the channel between the two. */
#ifndef HOST_SUPPORT_PROCESS_H
#define HOST_SUPPORT_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One end. Both may be the same socket. */
typedef struct channel {
    intptr_t in, out;
} channel;

/* False when the other end is gone. */
bool channel_write(const channel *end, const void *data, size_t size_bytes);

/* Waits up to `wait_ms` for any bytes. Gives their count, or -1 when the other end is gone. */
ptrdiff_t channel_read(const channel *end, void *data, size_t capacity, int wait_ms);

typedef struct process {
    channel link;
    uint32_t id;
    intptr_t handle, job; /* Windows' */
    bool has_ended;
    uint32_t status; /* then, as the system gives it */
} process;

/* Runs this executable again with the same arguments, which end with NULL. Its standard output goes
 * to standard error, and it does not outlive this process. */
bool process_start(process *child, char **arguments);

/* The same for the program that the first argument names. No argument may hold a double quote. */
bool process_start_program(process *child, const char *const *arguments);

bool process_has_ended(process *child);
void process_kill(process *child);

/* Of one that has ended. False if it succeeded; else "crashed with SIGSEGV" or the like. */
bool process_describe_failure(const process *child, char *how, size_t capacity);
void process_close(process *child);

/* Whether process_start made this process. If so, gives its end, and lets crashes end it in the way
 * that tells the parent most. */
bool process_find_parent(channel *end);

/* Makes this process end with its parent. Nothing may be read from the channel afterwards. */
void process_follow_parent(const channel *end);

uint32_t process_own_id(void);

/* Holds a child's end of the channel. */
#define CHANNEL_VARIABLE "ATTNKIT_PARENT_CHANNEL"

#endif
