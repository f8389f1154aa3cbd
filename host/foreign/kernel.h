/* Somebody else's attention kernel: a Python function, a C function or a ggml back end. A Python
 * function may be of the delta rule instead. */
#ifndef HOST_FOREIGN_KERNEL_H
#define HOST_FOREIGN_KERNEL_H

#include "operation/problem.h"
#include "support/process.h"

#include <attnkit/kernel.h>

typedef enum answer {
    ANSWER_GIVEN,
    ANSWER_DECLINED,       /* another shape or type might do */
    ANSWER_NEVER,          /* none will */
    ANSWER_BROKEN_PROMISE, /* it changed an input, wrote out of bounds or gave the wrong shape */
    ANSWER_ERROR
} answer;

/* How the arguments of a Python kernel are spoilt. */
typedef enum guard_kind {
    GUARD_NONE,
    GUARD_SHORT_V,
    GUARD_NARROW_K,
    GUARD_FEWER_SEQUENCES,
    GUARD_THREE_AXES,
    GUARD_REFUSAL_PASSES /* nothing is spoilt */
} guard_kind;

/* Who runs a problem. Only Python has the last two. */
typedef enum contestant {
    THE_KERNEL,
    MATERIALISED,
    SDPA
} contestant;

/* Holds no pointer. */
typedef struct kernel_facts {
    char kind[16]; /* "python", "c" or "ggml" */
    char name[96];
    char device[128];
    char convention[160]; /* how it is called */
    axis_layout layout;   /* in which it finds tensors dense */
    bool on_gpu;
    bool is_delta;
} kernel_facts;

/* Starts zeroed, but for the first two. */
typedef struct kernel {
    const char *spec;    /* NULL for a Python that has only the other contestants */
    const char *tensors; /* --tensors, or NULL */
    kernel_facts facts;
    bool is_loaded;
    ak_kernel_function function;
    process python;
    int crashes_in_a_row;
    uint64_t peak_bytes; /* of the last run; 0 when it is not known */
} kernel;

/* All of these leave the reason for anything but success in failure_message(). */

bool kernel_is_python(const char *spec);

/* Loads it, unless it is loaded, and sets the facts. */
bool kernel_load(kernel *theirs);
void kernel_unload(kernel *theirs);

/* Gives `results`, by slot, the strides of the problem's outputs. Call outputs_free in any event.
 */
answer kernel_run(kernel *theirs, const problem *subject, guard_kind guard, array *results);

/* Times calls on the problem. Python must have been given it last. */
answer kernel_time(kernel *theirs, const problem *subject, contestant who, size_t call_count,
                   double *seconds);

/* The parts. The call points into the problem, and has no storage for its outputs. */
ak_kernel_call kernel_describe(const problem *subject);

bool python_load(kernel *theirs);
void python_unload(kernel *theirs);
answer python_run(kernel *theirs, const problem *subject, contestant who, guard_kind guard,
                  array *results);
answer python_time(kernel *theirs, contestant who, size_t call_count, double *seconds);

bool ggml_load(kernel *theirs, const char *library);

#endif
