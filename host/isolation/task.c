#include "isolation/task.h"

#include "isolation/ledger.h"
#include "isolation/worker.h"
#include "support/system.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>

enum {
    MAX_DEPTH = 4
};

static const ledger *record;
static bool nothing_is_due;

static _Thread_local const step *entered[MAX_DEPTH];
static _Thread_local int depth;

/* Every thread passes the gate to begin a step. One that must run alone keeps it shut. */
static atomic_bool gate_is_shut;
static atomic_int running_count;
static _Thread_local bool runs_alone;

step step_named(unsigned flags, const char *device, const char *kind, const char *format, ...)
{
    step made = {.flags = flags};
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

void steps_use_ledger(const ledger *known, bool is_closed)
{
    record = known;
    nothing_is_due = is_closed;
}

double steps_earlier_seconds(void)
{
    return record ? record->worked_seconds : 0;
}

static step_state state_of_undone(const step *which)
{
    const char *reason = record ? ledger_why_given_up(record, which) : NULL;
    if (!reason && !nothing_is_due) {
        return STEP_DUE;
    }
    failure_set("%s",
                reason ? reason : "not run, because the child process failed again and again");
    return STEP_GIVEN_UP;
}

step_state step_recall_packet(const step *which, packet_reader *result)
{
    const ledger_entry *entry = record ? ledger_find(record, which->name) : NULL;
    if (entry && entry->mark == MARK_LOST) {
        failure_set("%s", ledger_reason(entry));
        return STEP_LOST;
    }
    if (!entry || entry->mark != MARK_DONE) {
        return state_of_undone(which);
    }
    if (result) {
        *result = packet_open(&entry->contents);
    }
    return STEP_DONE;
}

step_state step_recall(const step *which, void *result, size_t size_bytes)
{
    packet_reader in;
    step_state state = step_recall_packet(which, &in);
    if (state == STEP_DONE) {
        packet_take(&in, result, size_bytes);
    }
    return state;
}

bool step_was_lost(const step *which)
{
    const ledger_entry *entry = record ? ledger_find(record, which->name) : NULL;
    return entry && entry->mark == MARK_LOST && step_recall_packet(which, NULL) == STEP_LOST;
}

bool step_may_run(const step *which)
{
    return !step_was_lost(which) && state_of_undone(which) == STEP_DUE;
}

static void pass_gate(bool alone)
{
    while (atomic_exchange(&gate_is_shut, true)) {
        system_sleep_ms(1);
    }
    while (alone && running_count > 0) {
        system_sleep_ms(1);
    }
    running_count++;
    runs_alone = alone;
    gate_is_shut = alone;
}

void step_enter(const step *which)
{
    if (!worker_is_this_process()) {
        return;
    }
    if (depth == 0) {
        pass_gate(ledger_wants_alone(record, which));
    }
    entered[depth++] = which;
    worker_tell_place(which);
}

void step_leave(void)
{
    if (!worker_is_this_process()) {
        return;
    }
    if (--depth > 0) {
        worker_tell_place(entered[depth - 1]);
        return;
    }
    worker_tell_cache_counts();
    worker_tell_place(NULL);
    running_count--;
    if (runs_alone) {
        gate_is_shut = false;
    }
}

void step_record(const step *which, const void *result, size_t size_bytes)
{
    if (worker_is_this_process()) {
        worker_tell_result(which, result, size_bytes);
    }
}
