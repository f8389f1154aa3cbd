/* Opens a kernel, and runs the cases on it. */
#include "foreign/foreign.h"
#include "ops/attention/cases.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_EXPLANATIONS = 4,
    MAX_HANGS = 3
};

typedef struct introduction {
    exit_status status;
    char reason[1024];
    kernel_facts facts;
    taste takes;
} introduction;

static const taste usual_taste = {AK_F16, 64, 128, false};

static void load(foreign *judge, introduction *met)
{
    if (!kernel_load(&judge->theirs)) {
        met->status = EXIT_BAD_INPUT;
        (void)snprintf(met->reason, sizeof met->reason, "cannot load %.300s: %.700s",
                       judge->request.spec, failure_message());
    }
    met->facts = judge->theirs.facts;
}

static void find_taste(foreign *judge, introduction *met)
{
    static const ak_dtype dtypes[] = {AK_F16, AK_BF16, AK_F32};
    static const int64_t head_sizes[] = {64, 128, 32, 16, 256, 80, 96};
    static const int64_t lengths[] = {128, 256, 16, 1024};
    for (size_t index = 0; index < 2 * COUNT_OF(dtypes) * COUNT_OF(head_sizes) * COUNT_OF(lengths);
         index++) {
        size_t shape = index / COUNT_OF(dtypes) / 2;
        taste offer = {dtypes[index % COUNT_OF(dtypes)], head_sizes[shape % COUNT_OF(head_sizes)],
                       lengths[shape / COUNT_OF(head_sizes)], index / COUNT_OF(dtypes) % 2};
        test_case row =
            ATTENTION("taste", SHAPE(1, 2, 2, offer.length, offer.length, offer.head_size),
                      .dtype = offer.dtype);
        row.options.own[ATTENTION_CAUSAL].set = offer.needs_causal;
        row = judge->facts.is_delta ? foreign_delta_taster(offer, !offer.needs_causal) : row;
        hearing heard = {.row = foreign_adopt(judge, &row)};
        answer said = hearing_hold(&heard, judge, 0, GUARD_NONE);
        hearing_free(&heard);
        /* A kernel that only fails is given the usual shape, so that the cases show how. */
        if (said == ANSWER_ERROR && !judge->theirs.is_loaded) {
            return;
        }
        if (said == ANSWER_GIVEN || said == ANSWER_BROKEN_PROMISE) {
            met->takes = offer;
            met->facts.on_gpu = judge->theirs.facts.on_gpu;
            return;
        }
    }
}

static task_state meet(foreign *judge, const task *meeting, void (*work)(foreign *, introduction *),
                       introduction *met)
{
    task_state state = task_recall(meeting, met, sizeof *met);
    if (state == TASK_DUE) {
        task_enter(meeting);
        work(judge, met);
        task_record(meeting, met, sizeof *met);
        task_leave();
    }
    judge->facts = met->facts;
    judge->takes = met->takes;
    return state;
}

exit_status foreign_open(foreign *judge, const foreign_request *request)
{
    *judge = (foreign){.request = *request,
                       .theirs = {.spec = request->spec, .tensors = request->tensors}};
    introduction met = {.takes = usual_taste};
    task loading = task_named(0, NULL, NULL, "loading the kernel");
    task tasting = task_named(0, NULL, NULL, "finding a shape that the kernel takes");
    if (meet(judge, &loading, load, &met) > TASK_DONE) {
        return EXIT_BROKE_DOWN;
    }
    if (met.status != EXIT_PASSED) {
        failure_set("%s", met.reason);
        return met.status;
    }
    (void)meet(judge, &tasting, find_taste, &met);
    const kernel_facts *facts = &judge->facts;
    judge->device.info = (ak_device_info){.kind = facts->on_gpu ? 0 : AK_DEVICE_SOFTWARE,
                                          .id = facts->kind,
                                          .name = facts->device,
                                          .driver = facts->convention,
                                          .profile = "none"};
    judge->where = (target){.on = &judge->device, .variant = facts->name};
    judge->group = (fleet){
        .devices = &judge->device, .device_count = 1, .targets = &judge->where, .target_count = 1};
    return EXIT_PASSED;
}

void foreign_close(foreign *judge)
{
    kernel_unload(&judge->theirs);
    free(judge->explanations);
}

/* A crash is cheap, so the ledger gives up no kernel for it. Hangs are not. */
task_state foreign_recall(foreign *judge, const task *which, void *result, size_t size_bytes)
{
    task_state state = task_recall(which, result, size_bytes);
    judge->hang_count += state == TASK_LOST && strstr(failure_message(), "--timeout");
    if (state != TASK_LOST && state != TASK_DONE && judge->hang_count >= MAX_HANGS) {
        failure_set("the kernel was given up after %d hangs", MAX_HANGS);
        return TASK_GIVEN_UP;
    }
    return state;
}

static void settle(foreign *judge, case_result *item, uint64_t seed)
{
    task running = task_named(TASK_OF_CASE, NULL, NULL, "running %s", item->which->name);
    task_state state = foreign_recall(judge, &running, &item->result, sizeof item->result);
    outcome_end_by_task(&item->result, state);
    if (state != TASK_DUE) {
        return;
    }
    if (case_is_left_out(item->which->row, !judge->facts.on_gpu)) {
        failure_set("too slow without a GPU; --full-size runs it");
        outcome_end(&item->result, STATUS_SKIP);
    } else {
        hearing heard;
        test_case row = foreign_adopt(judge, item->which->row);
        task_enter(&running);
        hearing_fit(&heard, judge, &row, seed);
        task_leave();
        item->result = heard.result;
        hearing_free(&heard);
    }
    task_record(&running, &item->result, sizeof item->result);
}

/* One fault fails many cases, so the search ends with a cause that reproduces one or comes twice.
 */
static void explain_failures(foreign *judge, result_list *results, const run_settings *settings)
{
    judge->explanations = allocate(MAX_EXPLANATIONS, sizeof *judge->explanations);
    size_t count = 0;
    for (size_t index = 0; index < results->count && count < MAX_EXPLANATIONS; index++) {
        case_result *item = &results->items[index];
        if (item->result.status != STATUS_FAIL || item->result.checked_rows == 0) {
            continue;
        }
        explanation *found = &judge->explanations[count++];
        task explaining = task_named(TASK_OF_CASE, NULL, NULL, "explaining %s", item->which->name);
        if (task_recall(&explaining, found, sizeof *found) == TASK_DUE) {
            if (settings->progress) {
                settings->progress("explaining", count - 1, MAX_EXPLANATIONS, item->which->name);
            }
            task_enter(&explaining);
            foreign_explain(judge, item->which, settings->seed, found);
            task_record(&explaining, found, sizeof *found);
            task_leave();
        }
        item->explained = found;
        if (found->is_reproduced ||
            (count > 1 && found->kind[0] && strcmp(found->kind, found[-1].kind) == 0)) {
            return;
        }
    }
}

result_list foreign_check(foreign *judge, const selection *chosen, const run_settings *settings)
{
    result_list results = {.items = allocate(chosen->count, sizeof(case_result))};
    for (size_t index = 0; index < chosen->count; index++) {
        if (!foreign_runs(judge, chosen, chosen->cases[index].row)) {
            continue;
        }
        if (settings->progress) {
            settings->progress("checking", index, chosen->count, chosen->cases[index].name);
        }
        results.items[results.count] =
            (case_result){.which = &chosen->cases[index], .where = &judge->where};
        settle(judge, &results.items[results.count++], settings->seed);
    }
    /* Refusing the guards is no merit in a kernel that refuses everything. */
    bool has_computed = false;
    bool has_only_guards = true;
    for (case_result *item = results.items; item < results.items + results.count; item++) {
        has_computed |= item->result.checked_rows > 0;
        has_only_guards &= foreign_guard_of(item->which->row) != GUARD_NONE;
    }
    for (size_t index = 0; !has_computed && !has_only_guards && index < results.count; index++) {
        if (results.items[index].result.status == STATUS_PASS) {
            failure_set("the kernel refuses right calls too");
            outcome_end(&results.items[index].result, STATUS_SKIP);
        }
    }
    explain_failures(judge, &results, settings);
    return results;
}
