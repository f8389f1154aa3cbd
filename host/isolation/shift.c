#include "isolation/shift.h"

#include "isolation/message.h"

#include <stdlib.h>
#include <string.h>

static size_t find_thread(const shift *state, uint64_t thread)
{
    size_t index = 0;
    while (index < state->count && state->threads[index] != thread) {
        index++;
    }
    return index;
}

static void drop_task(shift *state, size_t index)
{
    state->count--;
    state->threads[index] = state->threads[state->count];
    state->under_way[index] = state->under_way[state->count];
}

/* A driver may have written over the worker's memory, so no string is trusted to end. */
static task take_task(packet_reader *in)
{
    task which;
    packet_take(in, &which, sizeof which);
    which.name[sizeof which.name - 1] = '\0';
    which.device[sizeof which.device - 1] = '\0';
    which.kind[sizeof which.kind - 1] = '\0';
    return which;
}

static void move_thread(shift *state, uint64_t thread, packet_reader *in)
{
    size_t index = find_thread(state, thread);
    if (index < state->count) {
        drop_task(state, index);
    }
    if (in->left_bytes > 0) {
        index = state->count++;
        state->threads = reallocate(state->threads, state->count, sizeof *state->threads);
        state->under_way = reallocate(state->under_way, state->count, sizeof *state->under_way);
        state->threads[index] = thread;
        state->under_way[index] = take_task(in);
    }
}

/* Work on other devices is not to blame for a device that failed. */
static void keep_tasks_beside(shift *state, uint64_t thread)
{
    size_t index = find_thread(state, thread);
    if (index == state->count) {
        return;
    }
    task failed = state->under_way[index];
    for (index = state->count; index-- > 0;) {
        if (strcmp(state->under_way[index].device, failed.device) != 0) {
            drop_task(state, index);
        }
    }
}

static void replace_text(text *out, const char *string)
{
    text_free(out);
    text_add(out, "%s", string ? string : "");
}

static void read_message(shift *state, packet_reader *in)
{
    uint64_t type = packet_take_count(in);
    uint64_t thread = packet_take_count(in);
    switch (type) {
    case MESSAGE_PROGRESS:
        break;
    case MESSAGE_PLACE:
        move_thread(state, thread, in);
        break;
    case MESSAGE_RESULT: {
        task which = take_task(in);
        ledger_add_result(state->book, &which, in->next, in->left_bytes);
        break;
    }
    case MESSAGE_CACHE_COUNTS: {
        /* Two threads' counts may arrive in either order. */
        uint64_t compiled = packet_take_count(in);
        uint64_t hits = packet_take_count(in);
        state->compiled = compiled > state->compiled ? compiled : state->compiled;
        state->hits = hits > state->hits ? hits : state->hits;
        break;
    }
    case MESSAGE_FOLDER:
        replace_text(&state->folder, packet_take_string(in));
        break;
    case MESSAGE_DEVICE_FAILED:
        replace_text(&state->failure, packet_take_string(in));
        keep_tasks_beside(state, thread);
        break;
    case MESSAGE_FINISHED:
        state->has_finished = true;
        break;
    default:
        replace_text(&state->failure, "the child process sent nonsense");
    }
}

void shift_read(shift *state, const void *bytes, size_t size_bytes)
{
    packet *unread = &state->unread;
    packet_add(unread, bytes, size_bytes);
    packet_reader rest = packet_open(unread);
    while (state->failure.length == 0) {
        packet_reader after = rest;
        packet_reader message = packet_take_block(&after);
        if (after.ran_over) {
            break;
        }
        read_message(state, &message);
        rest = after;
    }
    if (rest.left_bytes > 0) {
        memmove(unread->bytes, rest.next, rest.left_bytes);
    }
    unread->size_bytes = rest.left_bytes;
}

bool shift_is_on_host(const shift *state)
{
    return state->count == 1 && (state->under_way[0].flags & TASK_ON_HOST);
}

void shift_blame(shift *state)
{
    if (state->has_finished && state->count == 0) {
        text_add(&state->failure, " while exiting");
        ledger_add_incident(state->book, state->failure.bytes);
    } else {
        ledger_add_loss(state->book, state->failure.bytes, state->under_way, state->count);
    }
}

void shift_free(shift *state)
{
    packet_free(&state->unread);
    free(state->under_way);
    free(state->threads);
    text_free(&state->folder);
    text_free(&state->failure);
}
