/* `verify` on every case of an export, reported as `check` reports its cases. */
#include "cli/verify.h"
#include "files/json_file.h"
#include "report/check.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DIAGNOSES = 4,
    MAX_WORDS = 64
};

/* Must not be moved. */
typedef struct docket {
    fleet_device device;
    target where;
    fleet group;
    selected_case *names;
    explanation *explanations;
    check_report report;
    int diagnosis_count;
} docket;

static void docket_open(docket *cases, const command_line *line, size_t capacity)
{
    *cases = (docket){.device.info = {.id = "files",
                                      .name = line->operands[line->operand_count - 1],
                                      .driver = "as saved",
                                      .profile = "none"},
                      .where = {.on = &cases->device, .variant = "yours"},
                      .group = {.devices = &cases->device,
                                .device_count = 1,
                                .targets = &cases->where,
                                .target_count = 1},
                      .names = allocate(capacity, sizeof *cases->names),
                      .explanations = allocate(capacity, sizeof *cases->explanations),
                      .report = {.command = "verify",
                                 .group = &cases->group,
                                 .results.items = allocate(capacity, sizeof(case_result)),
                                 .program = line->program}};
}

static void docket_close(docket *cases)
{
    free(cases->names);
    free(cases->explanations);
    free(cases->report.results.items);
}

/* `words` are the arguments that verify this case alone. */
static size_t docket_add(docket *cases, const char *name, char *const *words)
{
    size_t index = cases->report.results.count++;
    text arguments = {0};
    for (; *words; words++) {
        text_add_shell_word(&arguments, *words);
    }
    explanation *found = &cases->explanations[index];
    (void)snprintf(found->arguments, sizeof found->arguments, "%s",
                   text_string(&arguments) + (arguments.length > 0));
    (void)snprintf(cases->names[index].name, sizeof cases->names[index].name, "%s", name);
    cases->report.results.items[index] =
        (case_result){.which = &cases->names[index], .where = &cases->where, .explained = found};
    text_free(&arguments);
    return index;
}

static void docket_settle(docket *cases, size_t index, const verify_report *judged)
{
    outcome *result = &cases->report.results.items[index].result;
    result->ms = judged->ms;
    outcome_take_verdict(result, &judged->given, &judged->found);
    explanation_take_diagnosis(&cases->explanations[index], &judged->causes);
}

bool verify_write_junit(const invocation *call, const verify_report *judged)
{
    docket one;
    docket_open(&one, call->line, 1);
    docket_settle(&one, docket_add(&one, call->line->operands[0], call->line->arguments + 2),
                  judged);
    one.report.seconds = judged->ms / 1e3;
    bool written = check_write_junit(&one.report, call->line->junit);
    docket_close(&one);
    return written;
}

/* A case's arguments: its operation, its inputs, the user's files and its options. */
typedef struct case_words {
    text folder;
    text words[MAX_WORDS];
    char *pointers[MAX_WORDS + 1];
    int count;
} case_words;

static void add_word(case_words *line, const char *folder, const char *word, size_t length)
{
    if (line->count < MAX_WORDS) {
        text *made = &line->words[line->count];
        text_add(made, "%s%s%.*s", folder, *folder ? "/" : "", (int)length, word);
        line->pointers[line->count++] = made->bytes;
    }
}

static void add_result_file(void *user, const char *name)
{
    case_words *line = user;
    bool is_ours =
        strcmp(name, "inputs.safetensors") == 0 || strcmp(name, "answers.safetensors") == 0;
    if (!is_ours && name[0] != '.' &&
        (glob_matches("*.safetensors", name) || glob_matches("*.npz", name) ||
         glob_matches("*.npy", name))) {
        add_word(line, line->folder.bytes, name, strlen(name));
    }
}

static void add_words(case_words *line, const char *words)
{
    for (words += strspn(words, " "); *words; words += strspn(words, " ")) {
        add_word(line, "", words, strcspn(words, " "));
        words += strcspn(words, " ");
    }
}

static void judge_case(docket *cases, size_t index, case_words *words, const command_line *outer)
{
    command_line line = {0};
    tensor_set set = {0};
    verify_report judged = {0};
    bool parsed = command_line_parse(&line, "verify", GROUP_VERIFY | GROUP_GENERAL, words->count,
                                     words->pointers);
    line.json = outer->json;
    line.junit = outer->junit;
    if (parsed && verify_files(&line, &set, &judged)) {
        if (judged.found.wrong && cases->diagnosis_count++ < MAX_DIAGNOSES) {
            judged.causes = diagnose(&judged.given, &judged.found);
        }
        docket_settle(cases, index, &judged);
    } else {
        outcome_end(&cases->report.results.items[index].result, STATUS_ERROR);
    }
    verify_report_free(&judged);
    tensor_set_free(&set);
    command_line_free(&line);
}

static void take_case(docket *cases, const cJSON *entry, const command_line *outer)
{
    case_words line = {0};
    const char *name = json_text_at(entry, "name");
    text_add(&line.folder, "%s/%s", cases->device.info.name, name);
    add_word(&line, "", json_text_at(entry, "operation"), strlen(json_text_at(entry, "operation")));
    add_word(&line, line.folder.bytes, "inputs.safetensors", strlen("inputs.safetensors"));
    (void)system_list_directory(line.folder.bytes, add_result_file, &line);
    bool has_results = line.count > 2;
    add_words(&line, json_text_at(entry, "options"));
    add_words(&line, text_string(&outer->rerun));
    size_t index = docket_add(cases, name, line.pointers);
    if (has_results) {
        judge_case(cases, index, &line, outer);
    } else {
        failure_set("its folder holds no results of yours");
        outcome_end(&cases->report.results.items[index].result, STATUS_SKIP);
    }
    for (int word = 0; word < line.count; word++) {
        text_free(&line.words[word]);
    }
    text_free(&line.folder);
}

static text index_path(const command_line *line)
{
    text path = {0};
    text_add(&path, "%s/cases.json", line->operands[line->operand_count - 1]);
    return path;
}

bool names_an_export(const command_line *line)
{
    if (line->operand_count < 1 || line->operand_count > 2) {
        return false;
    }
    text path = index_path(line);
    bool exists = system_same_file(path.bytes, path.bytes);
    text_free(&path);
    return exists;
}

static exit_status deliver(const invocation *call, const check_report *report)
{
    /* An error here is a file that cannot be read. */
    static const exit_status by_verdict[STATUS_COUNT] = {EXIT_PASSED, EXIT_WRONG_NUMBERS,
                                                         EXIT_NOTHING_RAN, EXIT_BAD_INPUT};
    const command_line *line = call->line;
    exit_status status = by_verdict[check_verdict(report)];
    progress_clear();
    check_print(report, line->verbose, call->prose);
    if ((line->json && !check_write_json(report, line->json)) ||
        (line->junit && !check_write_junit(report, line->junit))) {
        return complain(status == EXIT_PASSED ? EXIT_BAD_INPUT : status);
    }
    return status;
}

exit_status verify_export(const invocation *call)
{
    const command_line *line = call->line;
    double start = system_seconds();
    text path = index_path(line);
    cJSON *index = json_read_object(path.bytes);
    const cJSON *entries = json_at(index, "cases");
    if (!cJSON_IsArray(entries)) {
        failure_set("%s: %s", path.bytes,
                    index ? "it is not from `check --export`" : failure_message());
    }
    text_free(&path);
    if (!cJSON_IsArray(entries)) {
        cJSON_Delete(index);
        return complain(EXIT_BAD_INPUT);
    }
    docket cases;
    size_t count = (size_t)cJSON_GetArraySize(entries);
    docket_open(&cases, line, count);
    for (const cJSON *entry = entries->child; entry; entry = entry->next) {
        if (line->operand_count == 1 || json_text_is(entry, "operation", line->operands[0])) {
            progress_show("verifying", cases.report.results.count, count,
                          json_text_at(entry, "name"));
            take_case(&cases, entry, line);
        }
    }
    cases.report.seconds = system_seconds() - start;
    exit_status status = deliver(call, &cases.report);
    docket_close(&cases);
    cJSON_Delete(index);
    return status;
}
