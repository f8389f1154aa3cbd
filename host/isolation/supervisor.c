#include "isolation/supervisor.h"

#include "isolation/shift.h"
#include "isolation/worker.h"
#include "support/interrupt.h"
#include "support/leftovers.h"
#include "support/process.h"
#include "support/system.h"

#include <math.h>

enum {
    TICK_MS = 100,
    /* A process that is stuck in the kernel cannot be killed, and is not waited for any longer. */
    KILL_PATIENCE_MS = 5000
};

/* An interrupt's thread uses it too, so it changes only within a hold. */
typedef struct watch {
    process child;
    shift state;
} watch;

/* Gives what channel_read does. */
static ptrdiff_t listen_once(watch *worker)
{
    static char bytes[1 << 16];
    ptrdiff_t count = channel_read(&worker->child.link, bytes, sizeof bytes, TICK_MS);
    if (count > 0) {
        shift_read(&worker->state, bytes, (size_t)count);
    }
    return count;
}

static void stop_worker(void *user)
{
    watch *worker = user;
    process_kill(&worker->child);
    for (int ms = 0; ms < KILL_PATIENCE_MS && !process_has_ended(&worker->child); ms++) {
        system_sleep_ms(1);
    }
    /* Its last words may name a folder. */
    while (listen_once(worker) > 0) {
    }
    if (worker->state.folder.length > 0) {
        leftovers_remove_folder(worker->state.folder.bytes);
    }
    leftovers_remove(worker->child.id);
}

/* Returns when the worker has ended, has failed or has been silent too long. Gives the silence. */
static double follow_worker(watch *worker, double timeout_seconds)
{
    shift *state = &worker->state;
    double silence = 0;
    bool has_ended = false;
    while (!has_ended && state->failure.length == 0 && silence < timeout_seconds) {
        double start = system_seconds();
        interrupt_hold();
        ptrdiff_t count = listen_once(worker);
        has_ended = count <= 0 && process_has_ended(&worker->child);
        interrupt_release();
        if (count < 0 && !has_ended) {
            system_sleep_ms(1);
        }
        /* A longer gap means that this process was suspended, and the worker with it. */
        double waited = fmin(system_seconds() - start, 2e-3 * TICK_MS);
        silence = count > 0 || shift_is_on_host(state) ? 0 : silence + waited;
    }
    return silence;
}

static void send_ledger(const process *child, const ledger *book)
{
    packet contents = {0};
    packet whole = {0};
    ledger_pack(book, &contents);
    packet_add_block(&whole, contents.bytes, contents.size_bytes);
    /* A worker that is gone already is noticed like any other. */
    (void)channel_write(&child->link, whole.bytes, whole.size_bytes);
    packet_free(&contents);
    packet_free(&whole);
}

/* Stops the worker, and sets the failure unless all went well. */
static void settle(watch *worker, double timeout_seconds)
{
    shift *state = &worker->state;
    bool was_silent = !worker->child.has_ended;
    char how[128];
    stop_worker(worker);
    if (state->failure.length > 0) {
        return;
    }
    if (was_silent) {
        text_add(&state->failure, "the child process made no progress for %g s (--timeout)",
                 timeout_seconds);
    } else if (process_describe_failure(&worker->child, how, sizeof how) || !state->has_finished) {
        text_add(&state->failure, "the child process %s", how);
    }
}

static bool run_worker(supervision *work, char **arguments, double timeout_seconds, bool *finished)
{
    watch worker = {.state.book = &work->book};
    undo stop = {.run = stop_worker, .user = &worker};
    double start = system_seconds();
    interrupt_hold();
    bool started = process_start(&worker.child, arguments);
    if (started) {
        interrupt_push(&stop);
    }
    interrupt_release();
    if (!started) {
        return FAIL("cannot start a child process: %s; --in-process needs none", failure_message());
    }
    send_ledger(&worker.child, &work->book);
    double silence = follow_worker(&worker, timeout_seconds);
    interrupt_hold();
    settle(&worker, timeout_seconds);
    interrupt_pop(&stop);
    interrupt_release();
    if (worker.state.failure.length > 0) {
        shift_blame(&worker.state);
    }
    work->book.worked_seconds += system_seconds() - start - silence;
    work->compiled += worker.state.compiled;
    work->hits += worker.state.hits;
    *finished = worker.state.has_finished;
    process_close(&worker.child);
    shift_free(&worker.state);
    return true;
}

static void drop_explained_incidents(ledger *book)
{
    size_t kept_count = 0;
    for (size_t index = 0; index < book->incident_count; index++) {
        if (book->incidents[index]) {
            book->incidents[kept_count++] = book->incidents[index];
        }
    }
    book->incident_count = kept_count;
}

bool supervise(supervision *work, char **arguments, double timeout_seconds)
{
    bool finished = false;
    if (!run_worker(work, arguments, timeout_seconds, &finished)) {
        return false;
    }
    while (!finished && ledger_has_hope(&work->book)) {
        if (!run_worker(work, arguments, timeout_seconds, &finished)) {
            ledger_add_incident(&work->book, failure_message());
            break;
        }
    }
    drop_explained_incidents(&work->book);
    tasks_use_ledger(&work->book, true);
    work->is_in_use = true;
    return true;
}

incident_list supervision_incidents(const supervision *work)
{
    return (incident_list){work->book.incidents, work->book.incident_count};
}

void supervision_free(supervision *work)
{
    if (work->is_in_use) {
        tasks_use_ledger(NULL, false);
    }
    ledger_free(&work->book);
}
