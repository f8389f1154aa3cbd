/* Names the cause of a failure, and saves the smallest case that still shows it. */
#include "files/problem_file.h"
#include "foreign/foreign.h"
#include "ops/attention/attention.h"
#include "support/system.h"

#include <string.h>

enum {
    SHRINKING_STEPS = 7,
    MAX_SHRINKING_CALLS = 48
};

/* The search for a cause takes every row, several times. */
static const double largest_diagnosed = 3e8;

static bool shrink_step(case_shape *shape, int step)
{
    case_shape before = *shape;
    int64_t group_size = shape->head_count / shape->kv_head_count;
    bool is_square = shape->q_len == shape->kv_len;
    if (step == 0) {
        shape->batch = (shape->batch + 1) / 2;
    } else if (step == 1) {
        shape->kv_head_count = (shape->kv_head_count + 1) / 2;
        shape->head_count = shape->kv_head_count * group_size;
    } else if (step == 2) {
        shape->head_count = shape->kv_head_count;
    } else if (step == 3) {
        shape->q_len = is_square ? shape->q_len : (shape->q_len + 1) / 2;
    } else {
        /* By half, by a quarter, or to just past a tile. */
        int64_t length = shape->kv_len;
        const int64_t shorter[] = {(length + 1) / 2, length - length / 4,
                                   (length - 1) / 16 * 16 + 1};
        shape->kv_len = shorter[step - 4];
        shape->q_len = is_square ? shape->kv_len : shape->q_len;
    }
    return memcmp(&before, shape, sizeof before) != 0;
}

static test_case shrink(foreign *judge, test_case row, uint64_t seed)
{
    int call_count = 0;
    for (int step = 0; step < SHRINKING_STEPS && call_count < MAX_SHRINKING_CALLS;) {
        hearing smaller = {.row = row};
        bool fails = false;
        if (shrink_step(&smaller.row.shape, step)) {
            call_count++;
            fails = hearing_hold(&smaller, judge, seed, GUARD_NONE) == ANSWER_GIVEN &&
                    smaller.result.status == STATUS_FAIL;
        }
        row = fails ? smaller.row : row;
        step += !fails;
        hearing_free(&smaller);
    }
    return row;
}

static void name_cause(hearing *heard, explanation *out)
{
    submission *given = &heard->given;
    if (!heard->found.wrong ||
        heard->row.builder->count_operations(&given->subject) > 2 * largest_diagnosed) {
        return;
    }
    task thinking = task_named(TASK_OF_CASE | TASK_ON_HOST, NULL, NULL, "searching for a cause");
    task_enter(&thinking);
    /* Some causes read the tensors again, as from a file, which holds them dense. */
    tensor_set set = {.operation = given->subject.operation, .with_results = true};
    bool ready = true;
    for (int slot = 0; ready && slot < MAX_SLOTS; slot++) {
        array view = problem_has_output(&given->subject, slot) ? given->results[slot]
                                                               : given->subject.tensors[slot];
        array dense;
        if (view.dtype) {
            problem_apply_layout(&given->subject, slot, &view);
            ready = element_type_of(view.dtype)->block_elements == 1 &&
                    array_define(&dense, view.dtype, view.rank, view.sizes, 0) &&
                    array_copy_as(&view, &dense, &set.tensors[slot]);
        }
    }
    submission read = {0};
    verdict found = {0};
    if (ready && submission_create(&read, &set, &given->subject.options) &&
        judge_submission(&read, UINT32_MAX, 0, &found)) {
        diagnosis causes = diagnose(&read, &found);
        explanation_take_diagnosis(out, &causes);
        diagnosis_free(&causes);
    }
    verdict_free(&found);
    submission_free(&read);
    tensor_set_free(&set);
    task_leave();
}

static void save(const hearing *heard, const char *folder, const char *name, explanation *out)
{
    const problem *subject = &heard->given.subject;
    array tensors[MAX_SLOTS];
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        tensors[slot] =
            problem_has_output(subject, slot) ? heard->given.results[slot] : subject->tensors[slot];
        if (tensors[slot].dtype && element_type_of(tensors[slot].dtype)->block_elements > 1) {
            (void)snprintf(out->unsaved, sizeof out->unsaved, "safetensors has no quantised types");
            return;
        }
    }
    text path = {0};
    text words = {0};
    text_add(&path, "%s/%s.safetensors", folder, name);
    path.bytes[strlen(folder) + 1 + strcspn(name, "/")] = '-';
    if (system_make_directories(folder) && problem_write_tensors(path.bytes, subject, tensors)) {
        text options = {0};
        options_add_arguments(&options, subject->operation->options, &(problem_options){0},
                              &subject->options);
        text_add_shell_word(&words, path.bytes);
        (void)snprintf(out->saved, sizeof out->saved, "%s", path.bytes);
        (void)snprintf(out->arguments, sizeof out->arguments, "%s%s %s", subject->operation->name,
                       words.bytes, text_string(&options));
        text_free(&options);
    } else {
        (void)snprintf(out->unsaved, sizeof out->unsaved, "%s", failure_message());
    }
    text_free(&words);
    text_free(&path);
}

void foreign_explain(foreign *judge, const selected_case *which, uint64_t seed, explanation *out)
{
    hearing heard;
    test_case row = foreign_adopt(judge, which->row);
    hearing_fit(&heard, judge, &row, seed);
    guard_kind guard = foreign_guard_of(&row);
    if (heard.result.status != STATUS_FAIL) {
        *out = (explanation){.kind = "unsteady",
                             .cause = "it passed when it was run again: a race, or memory that is "
                                      "read before it is written"};
    } else if (guard == GUARD_NONE || guard == GUARD_REFUSAL_PASSES) {
        /* The smaller the case, the more mistakes look alike, so the cause is sought first. */
        name_cause(&heard, out);
        hearing small = {.row = shrink(judge, heard.row, seed)};
        (void)hearing_hold(&small, judge, seed, GUARD_NONE);
        hearing *shown = small.found.wrong ? &small : &heard;
        if (!out->kind[0] && heard.result.checked_rows < heard.result.total_rows) {
            name_cause(shown, out);
        }
        foreign_describe(&shown->row, out->shrunk, sizeof out->shrunk);
        save(shown, judge->request.save_dir ? judge->request.save_dir : "attnkit-failures",
             which->name, out);
        hearing_free(&small);
    }
    hearing_free(&heard);
}
