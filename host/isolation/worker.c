#include "isolation/worker.h"

#include "isolation/message.h"
#include "support/process.h"
#include "support/system.h"
#include "support/text.h"

#include <stdatomic.h>
#include <stdlib.h>

static const double progress_interval_seconds = 0.1;

static bool is_worker;
static channel parent;
static ledger inherited;
static ak_context *counted_context;
static atomic_bool counts_are_stale;

enum {
    MAX_DEPTH = 4
};

static const ledger *record;
static bool nothing_is_due;

static _Thread_local const task *entered[MAX_DEPTH];
static _Thread_local int depth;

/* Every thread passes the gate to begin a task. One that must run alone keeps it shut. */
static atomic_bool gate_is_shut;
static atomic_int running_count;
static _Thread_local bool runs_alone;

static void receive(void *data, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ptrdiff_t count = channel_read(&parent, (char *)data + done, size_bytes - done, 1000);
        if (count < 0) {
            _Exit(EXIT_BROKE_DOWN);
        }
        done += (size_t)count;
    }
}

bool worker_begin(void)
{
    is_worker = process_find_parent(&parent);
    if (!is_worker) {
        return false;
    }
    uint64_t size_bytes = 0;
    receive(&size_bytes, sizeof size_bytes);
    packet given = {.bytes = allocate((size_t)size_bytes, 1), .size_bytes = (size_t)size_bytes};
    receive(given.bytes, given.size_bytes);
    packet_reader in = packet_open(&given);
    ledger_unpack(&inherited, &in);
    packet_free(&given);
    tasks_use_ledger(&inherited, false);
    process_follow_parent(&parent);
    return true;
}

bool worker_is_this_process(void)
{
    return is_worker;
}

/* Frees the body. */
static void tell(message_type type, packet *body)
{
    static atomic_bool is_sending;
    static _Thread_local char thread_mark;
    packet whole = {0};
    packet_add_count(&whole, 2 * sizeof(uint64_t) + body->size_bytes);
    packet_add_count(&whole, type);
    packet_add_count(&whole, (uintptr_t)&thread_mark);
    packet_add(&whole, body->bytes, body->size_bytes);
    while (atomic_exchange(&is_sending, true)) {
        system_sleep_ms(1);
    }
    if (!channel_write(&parent, whole.bytes, whole.size_bytes)) {
        _Exit(EXIT_BROKE_DOWN);
    }
    is_sending = false;
    packet_free(&whole);
    packet_free(body);
}

static void tell_string(message_type type, const char *string)
{
    packet body = {0};
    packet_add_string(&body, string);
    tell(type, &body);
}

static void tell_progress(void)
{
    static _Thread_local double told_at;
    double now = system_seconds();
    if (now - told_at >= progress_interval_seconds) {
        told_at = now;
        tell(MESSAGE_PROGRESS, &(packet){0});
    }
}

static void tell_place(const task *which)
{
    packet body = {0};
    packet_add(&body, which, which ? sizeof *which : 0);
    tell(MESSAGE_PLACE, &body);
}

/* Asking also measures the cache's folder, so it is done only when something was logged. */
static void tell_cache_counts(void)
{
    ak_cache_info cache = {.struct_size = sizeof cache};
    if (atomic_exchange(&counts_are_stale, false) &&
        ak_cache_get_info(counted_context, &cache) == AK_OK) {
        packet body = {0};
        packet_add_count(&body, cache.compiled);
        packet_add_count(&body, cache.hits);
        tell(MESSAGE_CACHE_COUNTS, &body);
    }
}

void worker_count_programs_of(ak_context *context)
{
    counted_context = context;
}

void worker_note_log(void)
{
    if (is_worker) {
        counts_are_stale = true;
        tell_progress();
    }
}

void worker_note_status(ak_status status, const char *message)
{
    if (!is_worker) {
        return;
    }
    if (status != AK_ERROR_TIMEOUT && status != AK_ERROR_DEVICE_LOST) {
        tell_progress();
        return;
    }
    text how = {0};
    text_add(&how, "%s (%.400s)", ak_status_name(status), message);
    tell_cache_counts();
    tell_string(MESSAGE_DEVICE_FAILED, how.bytes);
    for (;;) {
        system_sleep_ms(1000);
    }
}

void worker_note_folder(const char *folder)
{
    if (is_worker) {
        tell_string(MESSAGE_FOLDER, folder);
    }
}

bool worker_finish(void)
{
    if (is_worker) {
        counts_are_stale = true;
        tell_cache_counts();
        tell(MESSAGE_FINISHED, &(packet){0});
    }
    return is_worker;
}

void tasks_use_ledger(const ledger *known, bool is_closed)
{
    record = known;
    nothing_is_due = is_closed;
}

double tasks_earlier_seconds(void)
{
    return record ? record->worked_seconds : 0;
}

static task_state state_of_undone(const task *which)
{
    const char *reason = record ? ledger_why_given_up(record, which) : NULL;
    if (!reason && !nothing_is_due) {
        return TASK_DUE;
    }
    failure_set("%s",
                reason ? reason : "not run, because the child process failed again and again");
    return TASK_GIVEN_UP;
}

task_state task_recall_packet(const task *which, packet_reader *result)
{
    const ledger_entry *entry = record ? ledger_find(record, which->name) : NULL;
    if (entry && entry->mark == MARK_LOST) {
        failure_set("%s", ledger_reason(entry));
        return TASK_LOST;
    }
    if (!entry || entry->mark != MARK_DONE) {
        return state_of_undone(which);
    }
    if (result) {
        *result = packet_open(&entry->contents);
    }
    return TASK_DONE;
}

task_state task_recall(const task *which, void *result, size_t size_bytes)
{
    packet_reader in;
    task_state state = task_recall_packet(which, &in);
    if (state == TASK_DONE) {
        packet_take(&in, result, size_bytes);
    }
    return state;
}

bool task_was_lost(const task *which)
{
    const ledger_entry *entry = record ? ledger_find(record, which->name) : NULL;
    return entry && entry->mark == MARK_LOST && task_recall_packet(which, NULL) == TASK_LOST;
}

bool task_may_run(const task *which)
{
    return !task_was_lost(which) && state_of_undone(which) == TASK_DUE;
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

void task_enter(const task *which)
{
    if (!is_worker) {
        return;
    }
    if (depth == 0) {
        pass_gate(ledger_wants_alone(record, which));
    }
    entered[depth++] = which;
    tell_place(which);
}

void task_leave(void)
{
    if (!is_worker) {
        return;
    }
    if (--depth > 0) {
        tell_place(entered[depth - 1]);
        return;
    }
    tell_cache_counts();
    tell_place(NULL);
    running_count--;
    if (runs_alone) {
        gate_is_shut = false;
    }
}

void task_record(const task *which, const void *result, size_t size_bytes)
{
    if (is_worker) {
        packet body = {0};
        packet_add(&body, which, sizeof *which);
        packet_add(&body, result, size_bytes);
        tell(MESSAGE_RESULT, &body);
    }
}
