/* The planner turns a call into launches. A stream cuts each launch into dispatches and
 * submissions.
 */
#ifndef AK_PLAN_LAUNCH_H
#define AK_PLAN_LAUNCH_H

#include "backend/backend.h"

/* One program over groups 0 to group_count - 1, after every earlier launch. The groups do not
 * depend on each other, so any cut gives the same bits. */
typedef struct ak_launch {
    uint32_t program_index; /* among the plan's programs */
    uint32_t group_count;
    /* Device time that the first and the last group add at the profile's nominal speeds, with the
     * device full. Groups between them lie on a straight line. */
    double first_group_ns;
    double last_group_ns;
    uint32_t run_groups; /* the line is over this many groups and then starts again; 0: over all */
    /* The last groups lie off the line, and each adds `tail_group_ns`. */
    uint32_t tail_groups;
    double tail_group_ns;
    /* The groups may do much less, as when their lengths live on the device. A quick run then
     * proves nothing about the device's speed. */
    bool is_upper_bound;
    bool is_independent; /* of the launch before it too, so that the two may overlap */
    /* The view that the stream fills with its fault block (kernels/faults.h). 0: the launch reads
     * no number that could be out of range. */
    uint32_t fault_view;
    ak_buffer *buffers[AK_MAX_VIEWS];
    uint64_t args[AK_MAX_ARGS_BYTES / sizeof(uint64_t)];
} ak_launch;

/* Takes the launches of a call in order. A failure ends the call. */
typedef struct ak_launch_sink {
    ak_status (*take)(void *user, const ak_launch *launch);
    void *user;
} ak_launch_sink;

#endif
