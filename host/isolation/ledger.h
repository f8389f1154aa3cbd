/* What has become of each task, and the rules for blame and for giving up. No process, no I/O. */
#ifndef HOST_ISOLATION_LEDGER_H
#define HOST_ISOLATION_LEDGER_H

#include "isolation/task.h"
#include "support/packet.h"

enum {
    MAX_KIND_LOSSES_IN_A_ROW = 3,
    MAX_KIND_LOSSES = 8,
    MAX_DEVICE_LOSSES_IN_A_ROW = 5,
    MAX_STRAY_LOSSES = 3, /* of a worker outside any task */
    MAX_SHARED_LOSSES = 3 /* of one in several tasks; after that every task runs alone */
};

typedef enum ledger_mark {
    MARK_DONE,     /* the contents are the result */
    MARK_LOST,     /* they are the reason */
    MARK_SUSPECT,  /* it was one of several under way */
    MARK_COUNTING, /* not a task, but a device or a kind of task that has had losses */
    MARK_GIVEN_UP  /* the same, with the reason */
} ledger_mark;

typedef struct ledger_entry {
    uint64_t key;
    ledger_mark mark;
    packet contents;
    unsigned loss_count, losses_in_a_row;
    size_t incident; /* of a suspect: the one that its loss would explain */
} ledger_entry;

/* Starts zeroed. */
typedef struct ledger {
    ledger_entry *entries;
    size_t count;
    char **incidents; /* the losses that no case shows; NULL for one that was explained later */
    size_t incident_count;
    unsigned stray_losses, shared_losses;
    double worked_seconds;
} ledger;

const ledger_entry *ledger_find(const ledger *book, const char *name);
const char *ledger_reason(const ledger_entry *entry);

/* NULL while the task's device and kind are still tried. */
const char *ledger_why_given_up(const ledger *book, const task *which);
bool ledger_wants_alone(const ledger *book, const task *which);

void ledger_add_result(ledger *book, const task *which, const void *result, size_t size_bytes);

/* A worker ended, as `how` says, with these tasks under way. One alone is lost. Several become
 * suspects, so that the next worker runs each alone. */
void ledger_add_loss(ledger *book, const char *how, const task *under_way, size_t count);
void ledger_add_incident(ledger *book, const char *reason);

/* Whether another worker could get further. */
bool ledger_has_hope(const ledger *book);

/* All that a worker needs. */
void ledger_pack(const ledger *book, packet *out);
void ledger_unpack(ledger *book, packet_reader *in);
void ledger_free(ledger *book);

#endif
