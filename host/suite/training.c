/* Runs a CASE_TRAINING case: once on the reference, then under each variant of linear attention. */
#include "training/training.h"
#include "suite/parts.h"

typedef struct device_engine {
    fleet_device *member;
    const operation *tested;
    ak_plan_options options; /* of that one; the other operations choose for themselves */
    ak_status status;
} device_engine;

static bool run_on_device(void *user, const problem *subject, array *outputs)
{
    device_engine *on = user;
    bool is_tested = subject->operation == on->tested;
    trial run;
    on->status = trial_open(&run, subject, on->member->device, is_tested ? &on->options : NULL);
    THEN(on->status, trial_upload(&run));
    THEN(on->status, trial_execute(&run, on->member->stream));
    THEN(on->status, trial_download(&run, outputs));
    trial_close(&run);
    return on->status == AK_OK;
}

bool training_open_shard(const selection *chosen, const char *path, uint64_t seed, shard *tokens)
{
    int64_t needed = 0;
    for (size_t index = 0; index < chosen->count; index++) {
        const test_case *row = chosen->cases[index].row;
        int64_t count = row->flags & CASE_TRAINING ? training_tokens_needed(row->shape.q_len) : 0;
        needed = count > needed ? count : needed;
    }
    if (needed == 0) {
        return !path || shard_open(tokens, path, 0, MODEL_VOCABULARY);
    }
    return path ? shard_open(tokens, path, (uint64_t)needed, MODEL_VOCABULARY)
                : shard_generate(tokens, seed, needed, MODEL_VOCABULARY);
}

static void train_on(const test_case *row, const run_settings *settings,
                     const training_record *expected, case_result *entry)
{
    outcome *result = &entry->result;
    device_engine on = {entry->where->on, row->builder->operation,
                        plan_options_for(row, entry->where->variant, settings), AK_OK};
    training_record actual;
    double start = system_seconds();
    if (training_run(&(engine){run_on_device, &on}, settings->tokens, row->shape.q_len,
                     settings->seed, &actual)) {
        training_difference found = training_compare(&actual, expected);
        *result = (outcome){.ms = (system_seconds() - start) * 1e3,
                            .worst_fraction = found.fraction,
                            .max_difference = found.loss_difference,
                            .checked_rows = TRAINING_STEPS,
                            .total_rows = TRAINING_STEPS};
        (void)snprintf(result->worst, sizeof result->worst, "%s", found.worst);
        if (found.fraction > 1) {
            failure_set("%s (%.3g of the limit)", found.worst, found.fraction);
            outcome_end(result, STATUS_FAIL);
        }
    } else {
        result->cause = on.status;
        outcome_end(result, on.status == AK_ERROR_UNSUPPORTED ? STATUS_SKIP : STATUS_ERROR);
    }
    training_record_free(&actual);
}

void run_training(const test_case *row, const run_settings *settings, case_result *entries,
                  size_t count)
{
    training_record expected = {0};
    task reference =
        task_of_reference(entries->which, device_is_software(&entries->where->on->info));
    task_enter(&reference);
    bool ready = (settings->tokens || FAIL("only `attnkit check` runs the training cases")) &&
                 training_run(&reference_engine, settings->tokens, row->shape.q_len, settings->seed,
                              &expected);
    task_leave();
    for (case_result *entry = entries; entry < entries + count; entry++) {
        task running = task_of_running(entry->which, entry->where);
        task_enter(&running);
        if (!ready) {
            outcome_end(&entry->result, STATUS_ERROR);
        } else if (entry->result.status == STATUS_PASS) {
            train_on(row, settings, &expected, entry);
        }
        task_record(&running, &entry->result, sizeof entry->result);
        task_leave();
    }
    training_record_free(&expected);
}
