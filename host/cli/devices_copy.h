/* A pipe can be read only once, and each worker reads --devices again. It gets a copy. */
#ifndef HOST_CLI_DEVICES_COPY_H
#define HOST_CLI_DEVICES_COPY_H

#include "isolation/ledger.h"
#include "support/interrupt.h"
#include "support/text.h"

/* Starts zeroed, and must not be moved. */
typedef struct devices_copy {
    char folder[4096];
    text path;
    undo removal;
} devices_copy;

/* If `*path` names a pipe, points it at a copy; in a worker, at the parent's. Call
 * devices_copy_remove in any event. */
bool devices_copy_make(devices_copy *copy, const char **path);
void devices_copy_remove(devices_copy *copy);

/* Tells the workers which file this process reads. */
void devices_copy_share(ledger *book, const char *path);

#endif
