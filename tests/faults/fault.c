#include "faults/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* No scenario has this many waits, so the library is waiting without end. */
    MAX_TIMEOUTS = 40
};

static struct armed_fault {
    fault_kind kind;
    unsigned chances_left;
    bool is_lasting;
    const char *site; /* where it first struck */
    uint64_t armed_ns, stall_end_ns;
} armed;

static bool is_paused;
static uint64_t passed_ns;
static char description[256];
static unsigned complaint_count;

disguise driver_disguise;

void fault_arm(fault_kind kind, unsigned chance, bool is_lasting)
{
    armed = (struct armed_fault){kind, chance, is_lasting, .armed_ns = passed_ns};
}

void fault_disarm(void)
{
    armed.kind = FAULT_NONE;
    armed.stall_end_ns = 0;
    armed.armed_ns = passed_ns;
}

bool fault_has_struck(void)
{
    return armed.site != NULL;
}

void fault_pause(void)
{
    is_paused = true;
}

void fault_resume(void)
{
    is_paused = false;
}

fault_kind fault_strikes(unsigned kinds, const char *site)
{
    if (is_paused || !(armed.kind & kinds))
        return FAULT_NONE;
    if (armed.site)
        return armed.is_lasting ? armed.kind : FAULT_NONE;
    if (--armed.chances_left > 0)
        return FAULT_NONE;
    armed.site = site;
    return armed.kind;
}

/* ---- Time ---- */

bool fault_outlasts(uint64_t wait_ns, const char *site)
{
    if (wait_ns > FAULT_TIMEOUT_NS)
        fault_complain("%s may wait for longer than the timeout", site);
    if (armed.stall_end_ns <= passed_ns && fault_strikes(FAULT_STALL, site))
        armed.stall_end_ns = armed.is_lasting ? UINT64_MAX : passed_ns + FAULT_TIMEOUT_NS / 2 * 3;
    if (is_paused || armed.stall_end_ns <= passed_ns)
        return false;
    const uint64_t left_ns = armed.stall_end_ns - passed_ns;
    fault_pass_time(left_ns < wait_ns ? left_ns : wait_ns);
    return left_ns > wait_ns;
}

void fault_pass_time(uint64_t nanoseconds)
{
    passed_ns += nanoseconds;
    if (passed_ns - armed.armed_ns > MAX_TIMEOUTS * FAULT_TIMEOUT_NS) {
        fault_complain("the library hangs");
        abort();
    }
}

uint64_t fault_passed_ns(void)
{
    return passed_ns;
}

/* ---- Complaints ---- */

void fault_describe(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(description, sizeof description, format, values);
    va_end(values);
    armed.site = NULL;
}

void fault_complain(const char *format, ...)
{
    fprintf(stderr, "%s%s%s: ", description, armed.site ? " in " : "",
            armed.site ? armed.site : "");
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    complaint_count++;
}

unsigned fault_take_complaints(void)
{
    const unsigned count = complaint_count;
    complaint_count = 0;
    return count;
}

void __asan_on_error(void) /* NOLINT(bugprone-reserved-identifier) */
{
    fault_complain("AddressSanitizer stops the run");
}
