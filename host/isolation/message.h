/* What a worker tells its parent. Each message is a block that starts with its type and a number
 * for the thread that sent it. The parent sends one block, the ledger. */
#ifndef HOST_ISOLATION_MESSAGE_H
#define HOST_ISOLATION_MESSAGE_H

typedef enum message_type {
    MESSAGE_PROGRESS,
    MESSAGE_PLACE,         /* the task that the thread is now in, or nothing */
    MESSAGE_RESULT,        /* a task, and its result */
    MESSAGE_CACHE_COUNTS,  /* the programs compiled and loaded so far */
    MESSAGE_FOLDER,        /* the temporary folder in use, or NULL */
    MESSAGE_DEVICE_FAILED, /* how; the worker then waits to be ended */
    MESSAGE_FINISHED       /* only tidying up is left */
} message_type;

#endif
