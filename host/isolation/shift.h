/* What the parent knows of one worker, from its messages. No process, no I/O. */
#ifndef HOST_ISOLATION_SHIFT_H
#define HOST_ISOLATION_SHIFT_H

#include "isolation/ledger.h"
#include "support/text.h"

/* Starts zeroed, but for the ledger. */
typedef struct shift {
    ledger *book;
    packet unread;
    task *under_way;   /* one for each thread that is in a task */
    uint64_t *threads; /* by the same index */
    size_t count;
    uint64_t compiled, hits;
    text folder;  /* temporary, and still in use */
    text failure; /* how it ended, once that is known */
    bool has_finished;
} shift;

/* Takes the next bytes from the worker. Results go to the ledger. */
void shift_read(shift *state, const void *bytes, size_t size_bytes);

/* Whether the worker is only computing on the host, which may take any time. */
bool shift_is_on_host(const shift *state);

/* Enters the failure in the ledger. */
void shift_blame(shift *state);
void shift_free(shift *state);

#endif
