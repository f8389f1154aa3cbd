#include "support/interrupt.h"

#include "support/system.h"

#include <stdatomic.h>

static atomic_bool has_come;
static atomic_int holder_count;
static _Thread_local int hold_depth;
static undo *latest;

void interrupt_hold(void)
{
    if (hold_depth++ > 0) {
        return;
    }
    holder_count++;
    if (has_come) {
        holder_count--;
        for (;;) {
            system_sleep_ms(1000);
        }
    }
}

void interrupt_release(void)
{
    if (--hold_depth == 0) {
        holder_count--;
    }
}

void interrupt_push(undo *action)
{
    interrupt_hold();
    action->earlier = latest;
    latest = action;
    interrupt_release();
}

void interrupt_pop(const undo *action)
{
    interrupt_hold();
    latest = action->earlier;
    interrupt_release();
}

void interrupt_announce(void)
{
    has_come = true;
}

void interrupt_undo_all(void)
{
    while (holder_count > 0) {
        system_sleep_ms(1);
    }
    for (const undo *action = latest; action; action = action->earlier) {
        action->run(action->user);
    }
}
