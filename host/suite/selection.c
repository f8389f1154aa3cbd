#include "suite/selection.h"

#include "ops/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void consider(selection *chosen, const char *suite, selected_case candidate,
                     const char *filter)
{
    (void)snprintf(candidate.name, sizeof candidate.name, "%s/%s", suite, candidate.row->name);
    if (!filter || glob_matches(filter, candidate.name)) {
        chosen->cases = reallocate(chosen->cases, chosen->count + 1, sizeof *chosen->cases);
        chosen->cases[chosen->count++] = candidate;
    }
}

/* Sets the bit of each suite that `names` lists. */
static bool find_suites(const char *names, uint64_t *wanted)
{
    for (bool more = true; more; names++) {
        size_t length = strcspn(names, ",");
        bool found = false;
        for (size_t index = 0; all_suites[index]; index++) {
            const char *name = all_suites[index]->name;
            if (strlen(name) == length && strncmp(name, names, length) == 0) {
                *wanted |= UINT64_C(1) << index;
                found = true;
            }
        }
        if (!found) {
            text known = {0};
            add_suite_names(&known, ", ");
            failure_set("there is no suite \"%.*s\"; the suites are %s", (int)length, names,
                        text_string(&known));
            text_free(&known);
            return false;
        }
        names += length;
        more = *names == ',';
    }
    return true;
}

static void keep_full_size(selection *chosen)
{
    chosen->changed_rows = allocate(chosen->count, sizeof *chosen->changed_rows);
    for (size_t index = 0; index < chosen->count; index++) {
        test_case *copy = &chosen->changed_rows[index];
        *copy = *chosen->cases[index].row;
        copy->flags &= ~(unsigned)CASE_GPU_ONLY;
        copy->software_shape = (case_shape){0};
        copy->software_q_lens = (length_list){0};
        chosen->cases[index].row = copy;
    }
}

bool selection_create(selection *chosen, const selection_rules *rules)
{
    *chosen = (selection){0};
    if (rules->own_case) {
        consider(chosen, "own", (selected_case){.row = rules->own_case}, rules->filter);
        return true;
    }
    uint64_t wanted = rules->suites ? 0 : UINT64_MAX;
    if (rules->suites && !find_suites(rules->suites, &wanted)) {
        return false;
    }
    bool full = rules->full || rules->suites || rules->filter;
    chosen->is_quick = !full;
    for (size_t index = 0; all_suites[index]; index++) {
        const case_suite *suite = all_suites[index];
        bool is_shared = !full && !rules->names_variant && !suite->runs_everywhere;
        for (const test_case *row = suite->cases; row < suite->cases + suite->count; row++) {
            if ((wanted >> index & 1) && (full || !(row->flags & CASE_SLOW))) {
                consider(chosen, suite->name, (selected_case){.row = row, .is_shared = is_shared},
                         rules->filter);
            }
        }
    }
    if (rules->full_size) {
        keep_full_size(chosen);
    }
    return true;
}

void selection_free(selection *chosen)
{
    free(chosen->changed_rows);
    free(chosen->cases);
    *chosen = (selection){0};
}

bool case_is_reduced(const test_case *row, bool software)
{
    return software && (row->software_shape.head_count > 0 || row->software_q_lens.count > 0);
}

void case_add_reduced_sizes(text *out, const test_case *row)
{
    const case_shape *shape = &row->software_shape;
    const length_list *lengths = &row->software_q_lens;
    if (lengths->count > 0) {
        for (int64_t index = 0; index < lengths->count; index++) {
            text_add(out, "%d%s", (int)lengths->values[index],
                     index + 1 < lengths->count ? "+" : " tokens");
        }
    } else if (shape->head_size == 0) {
        text_add(out, "%" PRId64 "x%" PRId64, shape->q_len, shape->kv_len);
    } else if (row->builder->has_no_heads) {
        text_add(out, "%" PRId64 "x%" PRId64 "x%" PRId64, shape->q_len, shape->kv_len,
                 shape->head_size);
    } else {
        text_add(out, "%" PRId64 "x%" PRId64, shape->batch, shape->head_count);
        if (shape->kv_head_count != shape->head_count) {
            text_add(out, "/%" PRId64, shape->kv_head_count);
        }
        text_add(out, "x%" PRId64 "x%" PRId64, shape->q_len, shape->head_size);
        if (shape->kv_len != shape->q_len) {
            text_add(out, ", %" PRId64 " keys", shape->kv_len);
        }
    }
}

bool case_is_left_out(const test_case *row, bool software)
{
    return software && (row->flags & CASE_GPU_ONLY);
}

test_case case_sized_for(const test_case *row, bool software)
{
    test_case sized = *row;
    if (software && row->software_q_lens.count > 0) {
        sized.q_lens = row->software_q_lens;
    } else if (case_is_reduced(row, software)) {
        sized.shape = row->software_shape;
    }
    return sized;
}
