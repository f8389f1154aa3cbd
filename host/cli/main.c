#include "cli/commands.h"
#include "cli/devices_copy.h"
#include "isolation/worker.h"
#include "support/crash.h"
#include "support/interrupt.h"
#include "support/leftovers.h"
#include "support/process.h"

#include <string.h>

typedef struct command {
    const char *name;
    const char *operands; /* for the usage line */
    int max_operands;
    unsigned groups;
    exit_status (*run)(const invocation *call);
    const char *summary;
} command;

enum {
    TIMED_GROUPS = GROUP_DEVICE | GROUP_VARIANT | GROUP_CASES | GROUP_SHAPE | GROUP_OWN_CASE |
                   GROUP_TIMING | GROUP_JSON | GROUP_ISOLATION
};

static const command commands[] = {
    {"devices", "", 0, GROUP_DEVICE | GROUP_JSON, command_devices,
     "List the devices, their variants and the automatic choice"},
    {"check", "", 0,
     GROUP_SHARD | GROUP_DEVICE | GROUP_VARIANT | GROUP_CASES | GROUP_SHAPE | GROUP_OWN_CASE |
         GROUP_JSON | GROUP_JUNIT | GROUP_HTML | GROUP_EXPORT | GROUP_ISOLATION | GROUP_KERNEL |
         GROUP_SAVE,
     command_check, "Compare the kernels with the CPU reference, on every device and variant"},
    {"bench", "", 0, TIMED_GROUPS | GROUP_BENCH | GROUP_HTML | GROUP_KERNEL, command_bench,
     "Time the kernels against plain attention and the device's limits"},
    {"tune", "", 0, TIMED_GROUPS | GROUP_TUNE | GROUP_MODEL_CALLS, command_tune,
     "Find the fastest variant and tiles for this device, and save them"},
    {"compare", " OLD.json NEW.json", 2, GROUP_COMPARE | GROUP_JSON, command_compare,
     "Show what changed beyond noise between two reports of bench"},
    {"model", " CONFIG.json|FOLDER|FILE.gguf", 1,
     GROUP_DEVICE | GROUP_VARIANT | GROUP_MODEL | GROUP_MODEL_CALLS | GROUP_TIMING | GROUP_JSON |
         GROUP_HTML | GROUP_ISOLATION | GROUP_KERNEL,
     command_model,
     "Find whether a model's attention is right here, how fast, and what context fits"},
    {"fit", "", 0, GROUP_DEVICE | GROUP_VARIANT | GROUP_FIT | GROUP_JSON, command_fit,
     "Find whether a training microbatch fits without activation checkpointing"},
    {"compute", " FILE... --out OUT.safetensors", MAX_OPERANDS,
     GROUP_DEVICE | GROUP_VARIANT | GROUP_COMPUTE | GROUP_OUT | GROUP_JSON, command_compute,
     "Run one operation on your tensors; --device cpu is the reference"},
    {"verify", " FILE|FOLDER|NAME=FILE...", MAX_OPERANDS, GROUP_VERIFY | GROUP_JSON | GROUP_JUNIT,
     command_verify,
     "Judge your own outputs and gradients, and name the likely cause of a mismatch"},
    {"compile", " --profile NAME --out DIR", 0,
     GROUP_OFFLINE | GROUP_VARIANT | GROUP_CASES | GROUP_SHAPE | GROUP_OWN_CASE, command_compile,
     "Write the sources and launches for a device that is not here"},
    {"contribute", "", 0, GROUP_CONTRIBUTE, command_contribute,
     "Check, time and tune your GPU, and write one file to send to the project"},
    {"cache", " [info|clear]", 1, GROUP_JSON, command_cache,
     "Show or empty the cache of compiled programs"},
};

static void print_overview(FILE *stream)
{
    text out = {0};
    text_add(&out, "Usage: attnkit COMMAND [OPTIONS]\n\n");
    for (const command *row = commands; row < commands + COUNT_OF(commands); row++) {
        text_add(&out, "  %-10s %s\n", row->name, row->summary);
    }
    text_add(&out,
             "\n`attnkit COMMAND --help` lists its options, and `attnkit --version` the version.\n"
             "Exit status: 0 passed, 1 wrong numbers, 2 bad usage or input, 3 no device or\n"
             "nothing ran, 4 a crash, a failed build, a timeout or a lost device, 5 slower\n"
             "than a gate.\n");
    text_print(&out, stream);
}

static void print_help(const command *row)
{
    text out = {0};
    text_add(&out, "Usage: attnkit %s", row->name);
    const char *separator = " ";
    for (const operation *const *kind = all_operations; *kind; kind++) {
        if ((row->groups & (GROUP_COMPUTE | GROUP_VERIFY)) &&
            operation_is_offered(*kind, row->groups & GROUP_VERIFY)) {
            text_add(&out, "%s%s", separator, (*kind)->name);
            separator = "|";
        }
    }
    text_add(&out, "%s [OPTIONS]\n\n%s.\n\n", row->operands, row->summary);
    add_options_help(&out, row->groups | GROUP_GENERAL);
    if (row->groups & GROUP_CASES) {
        text_add(&out, "\nSuites: ");
        add_suite_names(&out, " ");
        text_add(&out, "\n");
    }
    text_print(&out, stdout);
}

/* A cache or a variant that was passed over must not go unnoticed. */
static const ak_log_level usual_log_level = AK_LOG_WARNING;

/* `user` points to the last level to show. */
static void print_log(void *user, ak_log_level level, const char *message)
{
    static const char *const names[] = {"", "error", "warning", "info", "debug"};
    worker_note_log();
    if (level <= *(const ak_log_level *)user) {
        text out = {0};
        text_add(&out, "attnkit: %s: %s\n", names[level <= AK_LOG_DEBUG ? level : 0], message);
        text_print(&out, stderr);
    }
}

/* The library names its own parameter, where the user gave an option. */
static void name_the_option(void)
{
    static const char *const names[][2] = {{"params.disabled_variants", "--disable"},
                                           {"params.cache_dir", "--cache-dir"},
                                           {"params.devices_file", "--devices"}};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        size_t length = strlen(names[index][0]);
        if (strncmp(failure_message(), names[index][0], length) == 0) {
            failure_set("%s%s", names[index][1], failure_message() + length);
        }
    }
}

static void remove_own_leftovers(void *unused)
{
    (void)unused;
    leftovers_remove(process_own_id());
}

static exit_status run_in_context(const command *row, invocation *call, const char *devices_file)
{
    const command_line *line = call->line;
    ak_log_level wanted_level = line->verbose ? AK_LOG_DEBUG : usual_log_level;
    /* The parent has already shown what creating a context logs. */
    static ak_log_level shown_level;
    shown_level = worker_is_this_process() ? AK_LOG_ERROR : wanted_level;
    call->context_params = (ak_context_params){
        .struct_size = sizeof call->context_params,
        .flags = line->require_gpu ? 0 : AK_CONTEXT_ALLOW_SOFTWARE,
        .cache_dir = line->cache_dir,
        .devices_file = devices_file,
        .disabled_variants = line->disabled.bytes,
        .log = print_log,
        .log_user = &shown_level,
        /* Whoever allows more than the library's 60 s means that for its waits too. */
        .timeout_ms = line->timeout_seconds > 60 ? (uint64_t)(line->timeout_seconds * 1e3) : 0};
    ak_status created = noting_failure(ak_context_create(&call->context_params, &call->context));
    if (created != AK_OK) {
        name_the_option();
        return complain(exit_status_of(created));
    }
    shown_level = wanted_level;
    ak_cache_info cache = {.struct_size = sizeof cache};
    if (worker_is_this_process()) {
        worker_count_programs_of(call->context);
    } else if ((row->groups & GROUP_DEVICE) && ak_cache_get_info(call->context, &cache) == AK_OK) {
        leftovers_watch_cache(cache.directory);
    }
    undo sweep = {.run = remove_own_leftovers};
    interrupt_push(&sweep);
    exit_status status = row->run(call);
    interrupt_pop(&sweep);
    ak_context_destroy(call->context);
    return status;
}

static exit_status run_command(const command *row, const command_line *line)
{
    if (line->help) {
        print_help(row);
        return EXIT_PASSED;
    }
    if (line->operand_count > row->max_operands) {
        return COMPLAIN(EXIT_BAD_INPUT, "%s does not take the argument \"%s\"", row->name,
                        line->operands[row->max_operands]);
    }
    invocation call = {.line = line, .prose = stderr};
    if (!worker_is_this_process() && !check_destinations(line, row->groups, &call.prose)) {
        return complain(EXIT_BAD_INPUT);
    }
    devices_copy copy = {0};
    const char *devices_file = line->devices_file;
    bool reads_it_again = row->groups & (GROUP_ISOLATION | GROUP_FIT);
    exit_status status = !reads_it_again || devices_copy_make(&copy, &devices_file)
                             ? run_in_context(row, &call, devices_file)
                             : complain(EXIT_BAD_INPUT);
    devices_copy_remove(&copy);
    return status;
}

static exit_status dispatch(int count, char **arguments)
{
    const char *name = arguments[1];
    if (strcmp(name, "--version") == 0) {
        (void)printf("attnkit %s\n", ak_version());
        return EXIT_PASSED;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return EXIT_PASSED;
    }
    for (const command *row = commands; row < commands + COUNT_OF(commands); row++) {
        if (strcmp(row->name, name) == 0) {
            command_line line = {.program = arguments[0], .arguments = arguments};
            bool parsed = command_line_parse(&line, name, row->groups | GROUP_GENERAL, count - 2,
                                             arguments + 2);
            exit_status status = parsed ? run_command(row, &line) : complain(EXIT_BAD_INPUT);
            command_line_free(&line);
            return status;
        }
    }
    return COMPLAIN(EXIT_BAD_INPUT, "there is no command \"%s\"; see `attnkit --help`", name);
}

int main(int count, char **arguments)
{
    if (count < 2) {
        print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    static channel parent;
    if (count > 2 && strcmp(arguments[1], STEP_ARGUMENT) == 0 && process_find_parent(&parent)) {
        process_follow_parent(&parent);
        arguments[1] = arguments[0];
        arguments++;
        count--;
    }
    if (!worker_begin()) {
        interrupt_catch();
        crash_report_from_now();
    }
    exit_status status = dispatch(count, arguments);
    /* An interrupt that has come must be what ends the process. */
    interrupt_hold();
    interrupt_release();
    return (int)status;
}
