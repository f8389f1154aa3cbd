/* Runs the other commands in turn, each in a process that is stopped when its time is up. */
#include "cli/commands.h"
#include "files/json_file.h"
#include "report/contribution.h"
#include "support/interrupt.h"
#include "support/leftovers.h"
#include "support/process.h"

#include <math.h>
#include <string.h>

static const double default_budget_seconds = 900;
static const double tuning_share = 0.7; /* of the time left; the rest is for what it has begun */
static const char *const default_path = "attnkit-contribution.json";

enum {
    MOST_WORDS = 8,
    MOST_ARGUMENTS = MOST_WORDS + 16,
    POLL_MS = 20
};

typedef struct step {
    double end; /* the share of the budget by which it must be over */
    const char *words[MOST_WORDS];
} step;

/* A step that is stopped leaves no report, so small ones come first. The last one tunes. */
#define BENCH(cases) "bench", "--filter", cases, "--skip", "ceilings,startup"
static const step steps[] = {
    {0.4, {"devices"}},
    {0.4, {"check", "--shape", "1,8,300,128", "--kv-heads", "2", "--causal"}},
    {0.4, {"bench", "--filter", "prefill/f16-1x32x512x128"}},
    {0.4, {"check", "--suite", "forward"}},
    {0.4, {"check"}},
    {0.65, {BENCH("decode/*-1x32768")}},
    {0.65, {BENCH("prefill/f16-1x32x4096x128")}},
    {0.65, {BENCH("models/llama-*-ggml")}},
    {0.65, {BENCH("backward/f16-2x24x4096x64")}},
    {0.65, {BENCH("models/gemma-*")}},
    {0.65, {BENCH("models/mla-decode")}},
    {0.65, {BENCH("softmax/f16-16384x4096")}},
    {1, {"tune", "--suite", "prefill,decode,backward"}},
};

typedef struct job {
    const invocation *call;
    double start, budget_seconds;
    char folder[4096];
    text report_path, tuning_path;
    cJSON *report, *steps;
} job;

typedef struct arguments {
    const char *at[MOST_ARGUMENTS];
    size_t count;
    char budget[32];
} arguments;

static void add_option(arguments *list, const char *name, const char *value)
{
    if (value) {
        list->at[list->count++] = name;
        list->at[list->count++] = value;
    }
}

static void list_arguments(const job *work, const step *row, double seconds, arguments *list)
{
    const command_line *line = work->call->line;
    add_option(list, line->program, STEP_ARGUMENT);
    for (const char *const *word = row->words; *word; word++) {
        list->at[list->count++] = *word;
    }
    add_option(list, "--json", work->report_path.bytes);
    add_option(list, "--cache-dir", line->cache_dir);
    add_option(list, "--device", line->device ? line->device : "all");
    if (!line->device) {
        list->at[list->count++] = "--require-gpu";
    }
    if (line->verbose) {
        list->at[list->count++] = "--verbose";
    }
    if (row == &steps[COUNT_OF(steps) - 1]) {
        (void)snprintf(list->budget, sizeof list->budget, "%.0f", ceil(tuning_share * seconds));
        add_option(list, "--budget", list->budget);
        add_option(list, "--out", work->tuning_path.bytes);
    }
}

/* False when the time ran out. `failure` stays empty if the command succeeded. */
static bool run_until(const arguments *list, double deadline, char *failure, size_t capacity)
{
    process child;
    if (!process_start(&child, (char **)list->at)) {
        (void)snprintf(failure, capacity, "could not be started: %s", failure_message());
        return true;
    }
    bool is_in_time = true;
    while (!process_has_ended(&child)) {
        if (system_seconds() >= deadline) {
            is_in_time = false;
            process_kill(&child);
        }
        system_sleep_ms(POLL_MS);
    }
    if (!process_describe_failure(&child, failure, capacity)) {
        *failure = '\0';
    }
    process_close(&child);
    progress_clear();
    return is_in_time;
}

static cJSON *run_step(job *work, const step *row)
{
    text name = {0};
    for (const char *const *word = row->words; *word; word++) {
        text_add_shell_word(&name, *word);
    }
    double start = system_seconds(), deadline = work->start + row->end * work->budget_seconds;
    (void)fprintf(stderr, "== Step %d of %d, after %.0f of %.0f s:%s\n", (int)(row - steps) + 1,
                  (int)COUNT_OF(steps), start - work->start, work->budget_seconds, name.bytes);
    arguments list = {0};
    char failure[256] = "";
    list_arguments(work, row, deadline - start, &list);
    bool is_in_time = start < deadline && run_until(&list, deadline, failure, sizeof failure);
    cJSON *own = json_read_object(work->report_path.bytes);
    system_remove_file(work->report_path.bytes);

    const char *status = json_text_at(own, "verdict");
    if (!*status) {
        status = !is_in_time ? "skip" : *failure ? "error" : "pass";
    }
    cJSON *result = json_append_object(work->steps);
    json_add_text(result, "command", name.bytes + 1);
    json_add_text(result, "status", status);
    json_add_text(result, "reason", !is_in_time ? "its time ran out" : *failure ? failure : NULL);
    json_add_real(result, "seconds", system_seconds() - start);
    cJSON_AddItemToObject(result, "report", own ? own : cJSON_CreateNull());
    text_free(&name);
    return own;
}

/* The worst of the steps. Listing the devices alone is nothing. */
static exit_status judge(const job *work)
{
    static const struct {
        const char *verdict;
        exit_status status;
    } ranks[] = {{"error", EXIT_BROKE_DOWN}, {"fail", EXIT_WRONG_NUMBERS}, {"pass", EXIT_PASSED}};
    for (size_t index = 0; index < COUNT_OF(ranks); index++) {
        for (const cJSON *result = work->steps->child; result; result = result->next) {
            if (json_text_is(result, "status", ranks[index].verdict) &&
                (ranks[index].status != EXIT_PASSED || result != work->steps->child)) {
                json_add_text(work->report, "verdict", ranks[index].verdict);
                return ranks[index].status;
            }
        }
    }
    json_add_text(work->report, "verdict", "skip");
    return EXIT_NOTHING_RAN;
}

static void add_totals(const job *work)
{
    static const char *const keys[] = {"compiled", "hits"};
    cJSON *cache = cJSON_AddObjectToObject(work->report, "cache");
    for (size_t index = 0; index < COUNT_OF(keys); index++) {
        double sum = 0;
        for (const cJSON *result = work->steps->child; result; result = result->next) {
            sum += fmax(json_real_at(json_at(json_at(result, "report"), "cache"), keys[index]), 0);
        }
        json_add_count(cache, keys[index], (uint64_t)sum);
    }
    cJSON_AddArrayToObject(work->report, "cases");
    json_add_real(work->report, "budget_seconds", work->budget_seconds);
    json_add_real(work->report, "seconds", system_seconds() - work->start);
}

static exit_status deliver(const job *work, const char *path)
{
    exit_status status = judge(work);
    add_totals(work);
    cJSON *tuned = json_read_object(work->tuning_path.bytes);
    contribution_add_entries(work->report, tuned);
    cJSON_Delete(tuned);
    ak_cache_info cache = describe_cache(work->call, &(supervision){0});
    contribution_remove_paths(work->report, cache.directory);
    if (!json_write_report(cJSON_Duplicate(work->report, true), path)) {
        return complain(EXIT_BAD_INPUT);
    }
    text out = {0};
    for (const cJSON *result = work->steps->child; result; result = result->next) {
        const char *reason = json_text_at(result, "reason");
        text_add(&out, "%-5s %s%s%s\n", json_text_at(result, "status"),
                 json_text_at(result, "command"), *reason ? ": " : "", reason);
    }
    text_add(&out, "\nWrote %s. It names your GPU and its driver, and holds no path.\n", path);
    text_print(&out, work->call->prose);
    return status;
}

static exit_status run_steps(job *work, const char *path)
{
    const cJSON *listed = json_at(run_step(work, steps), "devices");
    if (listed && !listed->child) {
        return COMPLAIN(EXIT_NOTHING_RAN, "there is no device to report on");
    }
    for (const step *row = steps + 1; row < steps + COUNT_OF(steps); row++) {
        (void)run_step(work, row);
    }
    return deliver(work, path);
}

static void remove_folder(void *folder)
{
    leftovers_remove_folder(folder);
}

exit_status command_contribute(const invocation *call)
{
    const command_line *line = call->line;
    const char *path = line->out ? line->out : default_path;
    if (!line->out && system_same_file(path, path)) {
        return COMPLAIN(EXIT_BAD_INPUT, "%s exists; move it, or name a file with --out", path);
    }
    job work = {.call = call,
                .start = system_seconds(),
                .budget_seconds =
                    line->budget_seconds > 0 ? line->budget_seconds : default_budget_seconds};
    undo removal = {.run = remove_folder, .user = work.folder};
    interrupt_hold();
    bool is_ready =
        system_can_write(path) && system_make_temporary_directory(work.folder, sizeof work.folder);
    if (is_ready) {
        interrupt_push(&removal);
    }
    interrupt_release();
    if (!is_ready) {
        return complain(EXIT_BAD_INPUT);
    }
    text_add(&work.report_path, "%s/report.json", work.folder);
    text_add(&work.tuning_path, "%s/tuning.json", work.folder);
    /* The times are then those of the built-in profile, and not of the user's own tuning. */
    system_set_variable("ATTNKIT_TUNING_FILE", work.tuning_path.bytes);
    work.report = json_create_report("contribute");
    work.steps = cJSON_AddArrayToObject(work.report, "steps");
    exit_status status = run_steps(&work, path);

    remove_folder(work.folder);
    interrupt_pop(&removal);
    cJSON_Delete(work.report);
    text_free(&work.report_path);
    text_free(&work.tuning_path);
    return status;
}
