/* The parent's side: runs this command again in workers until every task is done or given up. */
#ifndef HOST_ISOLATION_SUPERVISOR_H
#define HOST_ISOLATION_SUPERVISOR_H

#include "isolation/ledger.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 600
};

/* Starts zeroed. */
typedef struct supervision {
    bool is_in_use;
    ledger book;
    uint64_t compiled, hits; /* programs, over all workers */
} supervision;

/* `arguments` are main's. A worker is ended after `timeout_seconds` without progress. Afterwards,
 * and until supervision_free, this process recalls every task and none is due. False when not even
 * the first worker starts. */
bool supervise(supervision *work, char **arguments, double timeout_seconds);
void supervision_free(supervision *work);

incident_list supervision_incidents(const supervision *work);

#endif
