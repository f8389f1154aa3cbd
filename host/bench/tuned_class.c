/* A class's state as the result of a task. */
#include "bench/tune.h"

/* Pointers mean nothing to another process, so what they lead to follows them. */
void tuned_class_record(const tuned_class *tuned, const task *which)
{
    const tuning_class *group = &tuned->group;
    packet out = {0};
    packet_add(&out, tuned, sizeof *tuned);
    packet_add_string(&out, group->name);
    for (size_t index = 0; index < group->candidate_count; index++) {
        const candidate *entry = &group->candidates[index];
        packet_add(&out, entry, sizeof *entry);
        packet_add_string(&out, entry->options.variant);
        packet_add_string(&out, entry->options.tunables);
        packet_add_count(&out, entry == tuned->pick);
    }
    task_record(which, out.bytes, out.size_bytes);
    packet_free(&out);
}

task_state tuned_class_recall(tuned_class *tuned, const task *which)
{
    packet_reader in;
    task_state state = task_recall_packet(which, &in);
    if (state != TASK_DONE) {
        return state;
    }
    const tuned_class own = *tuned;
    tuning_class *group = &tuned->group;
    packet_take(&in, tuned, sizeof *tuned);
    tuned->list = own.list;
    tuned->pick = NULL;
    group->name = packet_take_string(&in);
    group->cases = own.group.cases;
    group->case_count = own.group.case_count;
    group->candidates = reallocate(own.group.candidates, group->candidate_count, sizeof(candidate));
    for (size_t index = 0; index < group->candidate_count; index++) {
        candidate *entry = &group->candidates[index];
        packet_take(&in, entry, sizeof *entry);
        entry->options.variant = packet_take_string(&in);
        entry->options.tunables = packet_take_string(&in);
        tuned->pick = packet_take_count(&in) ? entry : tuned->pick;
    }
    return state;
}
