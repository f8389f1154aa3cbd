#include "cli/options.h"

#include "ops/table.h"

#include <stdlib.h>
#include <string.h>

typedef struct option {
    const char *name;
    const char *value_name; /* NULL for a flag */
    unsigned group;
    bool affects_results; /* belongs in the command that reproduces a failure */
    value_parser parse;
    size_t field_offset;
    const char *help;
} option;

#define FIELD(name) offsetof(command_line, name)

/* clang-format off */
static const option commands_options[] = {
    {"--profile", "NAME", GROUP_OFFLINE, false, parse_string, FIELD(profile),
     "the recorded device to plan for, such as gfx1151 or gfx1151-vulkan"},
    {"--out", "DIR", GROUP_OFFLINE, false, parse_string, FIELD(out_dir),
     "the folder for the sources and manifest.json"},
    {"--device", "D", GROUP_DEVICE, false, parse_string, FIELD(device),
     "auto, all, vulkan, opencl, an id such as vulkan:1, or part of a name"},
    {"--require-gpu", NULL, GROUP_DEVICE, false, parse_flag, FIELD(require_gpu),
     "software devices do not count"},
    {"--devices", "FILE", GROUP_DEVICE | GROUP_OFFLINE, true, parse_string, FIELD(devices_file),
     "a devices.json laid over the built-in one"},
    {"--disable", "VARIANT", GROUP_DEVICE | GROUP_OFFLINE, true, parse_list, FIELD(disabled),
     "never use this variant; may be repeated"},
    {"--kernel", "K", GROUP_KERNEL, true, parse_string, FIELD(kernel.spec),
     "yours instead: FILE.py:NAME, LIBRARY:SYMBOL, sdpa:BACKEND or ggml:LIBRARY"},
    {"--tensors", "T", GROUP_KERNEL, true, parse_string, FIELD(kernel.tensors),
     "what a Python kernel is given: numpy, or a PyTorch device such as cuda"},
    {"--rounded-scores", NULL, GROUP_KERNEL, true, parse_flag, FIELD(kernel.rounded_scores),
     "allow for a kernel that keeps its scores in 16 bits"},
    {"--save", "DIR", GROUP_SAVE, true, parse_string, FIELD(kernel.save_dir),
     "where a kernel's shrunk failures go (default attnkit-failures)"},
    {"--variant", "V", GROUP_VARIANT, false, parse_string, FIELD(variant), "use only this variant"},
    {"--tunables", "TEXT", GROUP_VARIANT, true, parse_string, FIELD(tunables),
     "with --variant: NAME=VALUE, separated by commas"},
    {"--full", NULL, GROUP_CASES, false, parse_flag, FIELD(full), "every case, not the quick selection"},
    {"--full-size", NULL, GROUP_CASES | GROUP_FIT | GROUP_MODEL, true, parse_flag, FIELD(full_size),
     "software devices run what GPUs do, at the same sizes"},
    {"--suite", "S", GROUP_CASES, false, parse_list, FIELD(suites),
     "every case of this suite; may be repeated"},
    {"--filter", "GLOB", GROUP_CASES, false, parse_string, FIELD(filter),
     "every case whose suite/name matches, with * and ?"},
    {"--seed", "N", GROUP_CASES | GROUP_MODEL, true, parse_seed, FIELD(seed), "for the random inputs (default 0)"},
    {"--list", NULL, GROUP_CASES, false, parse_flag, FIELD(list), "print the cases' names and stop"},
    {"--list", NULL, GROUP_MODEL, false, parse_flag, FIELD(list),
     "show the layers and the cache's sizes, and load no driver"},
    {"--model", "PATH", GROUP_TUNE, false, parse_string, FIELD(fit.model.config),
     "the calls of this config.json, folder or GGUF file, in place of the suites"},
    {"--context", "N", GROUP_MODEL_CALLS, true, parse_count, FIELD(context),
     "the tokens that you want the model to hold (default: its own limit)"},
    {"--cache-type", "T", GROUP_MODEL, true, parse_cache_types, FIELD(cache_types),
     "check and time this one; may be repeated (default f16, q8_0 and q4_0)"},
    {"--dtype", "T", GROUP_MODEL, true, parse_dtype, FIELD(dtype), "of the queries: f32, f16 (default) or bf16"},
    {"--weights", "SIZE", GROUP_MODEL, false, parse_bytes, FIELD(weights),
     "what the weights take on the device (default: by the files)"},
    {"--shape", "B,H,S,D", GROUP_SHAPE, true, parse_shape, FIELD(shape),
     "your own attention problem, in place of the suites"},
    {"--dtype", "T", GROUP_SHAPE, true, parse_dtype, FIELD(dtype), "f32, f16 (default) or bf16"},
    {"--cache-type", "T", GROUP_SHAPE, true, parse_cache_types, FIELD(cache_types),
     "of K and V, such as q8_0 (default: --dtype)"},
    {"--kv-heads", "N", GROUP_SHAPE | GROUP_FIT | GROUP_MODEL, true, parse_count, FIELD(kv_heads), "heads of K and V (default H)"},
    {"--kv-len", "N", GROUP_SHAPE, true, parse_count, FIELD(kv_len), "keys (default S)"},
    {0}, /* the options that operations declare */
    {"--shard", "FILE", GROUP_SHARD, true, parse_string, FIELD(shard),
     "int32 .npy tokens for --suite training (default: generated)"},
    {"--export", "DIR", GROUP_EXPORT, false, parse_string, FIELD(export_dir),
     "run nothing: write the cases with their options and answers"},
    {"--out", "FILE", GROUP_OUT, false, parse_string, FIELD(out), "where the results go"},
    {"--causal", NULL, GROUP_FIT | GROUP_MODEL, false, parse_flag, FIELD(fit.model.causal), "a query sees no key after its position"},
    {"--window", "L,R", GROUP_FIT | GROUP_MODEL, false, parse_window, FIELD(fit.model.window),
     "keys visible before and after the position; -1 is all"},
    {"--bidirectional", NULL, GROUP_FIT | GROUP_MODEL, false, parse_flag, FIELD(fit.model.bidirectional), "the opposite of --causal"},
    {"--config", "FILE", GROUP_FIT, false, parse_string, FIELD(fit.model.config),
     "a config.json, its folder or a GGUF file (default: ModernBERT-large)"},
    {"--layers", "N", GROUP_FIT | GROUP_MODEL, false, parse_count, FIELD(fit.model.layers), "the model's layers"},
    {"--heads", "N", GROUP_FIT | GROUP_MODEL, false, parse_count, FIELD(fit.model.heads), "its query heads"},
    {"--head-size", "N", GROUP_FIT | GROUP_MODEL, false, parse_count, FIELD(fit.model.head_size), "the size of a head"},
    {"--value-head-size", "N", GROUP_FIT | GROUP_MODEL, false, parse_count, FIELD(fit.model.value_head_size),
     "that of V, if it differs"},
    {"--global-every", "N", GROUP_FIT | GROUP_MODEL, false, parse_whole, FIELD(fit.model.global_every),
     "layers 0, N, 2N... have no window; 0: all have one"},
    {"--hidden-size", "N", GROUP_FIT, false, parse_count, FIELD(fit.model.hidden_size), "for the estimate"},
    {"--mlp-size", "N", GROUP_FIT, false, parse_count, FIELD(fit.model.intermediate_size), "likewise"},
    {"--vocab-size", "N", GROUP_FIT, false, parse_whole, FIELD(fit.model.vocab_size), "likewise"},
    {"--dtype", "T", GROUP_FIT, false, parse_dtype, FIELD(fit.model.dtype), "f32, f16 or bf16 (default)"},
    {"--shape", "B,S", GROUP_FIT, false, parse_microbatch, FIELD(fit),
     "a microbatch; may be repeated (default 128,512 1,65536 4,16384)"},
    {"--memory-limit", "SIZE", GROUP_FIT | GROUP_MODEL, false, parse_bytes, FIELD(fit.settings.memory_limit),
     "such as 24GiB (default: the device's memory)"},
    {"--reserve", "SIZE", GROUP_FIT | GROUP_MODEL, false, parse_bytes, FIELD(fit.settings.reserve),
     "room to leave within the limit (default 5% of it)"},
    {"--resume", NULL, GROUP_FIT, false, parse_flag, FIELD(fit.resume),
     "run nothing if the --json file already has the answer"},
    {"--json", "FILE", GROUP_JSON, false, parse_string, FIELD(json),
     "write a JSON report; - is standard output"},
    {"--junit", "FILE", GROUP_JUNIT, false, parse_string, FIELD(junit), "write a JUnit XML report"},
    {"--html", "FILE", GROUP_HTML, false, parse_string, FIELD(html), "write a self-contained page"},
    {"--repeats", "N", GROUP_TIMING, false, parse_repeats, FIELD(repeats),
     "samples of each time (default 21, and fewer of slow calls)"},
    {"--skip", "PART", GROUP_BENCH, false, parse_skips, FIELD(skips),
     "baseline, ceilings or startup; may be repeated"},
    {"--min-speedup", "X", GROUP_BENCH, false, parse_ratio, FIELD(min_speedup),
     "exit with 5 when a case beats its baseline by less"},
    {"--budget", "SECONDS", GROUP_TUNE, false, parse_budget, FIELD(budget_seconds),
     "begin nothing new after this long (default 300)"},
    {"--out", "FILE", GROUP_TUNE, false, parse_string, FIELD(out),
     "save into this devices.json instead of the tuning file"},
    {"--dry-run", NULL, GROUP_TUNE, false, parse_flag, FIELD(dry_run), "save nothing"},
    {"--device", "D", GROUP_CONTRIBUTE, false, parse_string, FIELD(device),
     "as for the other commands (default: every GPU, through each API)"},
    {"--budget", "SECONDS", GROUP_CONTRIBUTE, false, parse_budget, FIELD(budget_seconds),
     "end within this time, with what is done by then (default 900)"},
    {"--out", "FILE", GROUP_CONTRIBUTE, false, parse_string, FIELD(out),
     "where the report goes (default attnkit-contribution.json)"},
    {"--max-slowdown", "X", GROUP_COMPARE, false, parse_slowdown, FIELD(max_slowdown),
     "exit with 5 when a case takes over X times as long, beyond noise"},
    {"--timeout", "SECONDS", GROUP_ISOLATION, true, parse_budget, FIELD(timeout_seconds),
     "a driver that makes no progress for this long has hung (default 600; your function: 60)"},
    {"--in-process", NULL, GROUP_ISOLATION, false, parse_flag, FIELD(in_process),
     "use no child process, for a debugger; a crash then ends the run"},
    {"--cache-dir", "DIR", GROUP_GENERAL, true, parse_string, FIELD(cache_dir),
     "where compiled programs are kept"},
    {"--verbose", NULL, GROUP_GENERAL, false, parse_flag, FIELD(verbose),
     "show details, and the library's log on standard error"},
    {"--help", NULL, GROUP_GENERAL, false, parse_flag, FIELD(help), "show this text"},
};
/* clang-format on */

enum {
    GROUPS_OF_OPERATIONS = GROUP_OWN_CASE | GROUP_COMPUTE | GROUP_VERIFY
};

/* The commands' options and the operations', in the order of the help. */
static option options[MAX_OPTIONS];
static size_t option_count;

static void add_row(option row)
{
    if (option_count == MAX_OPTIONS) {
        abort();
    }
    options[option_count++] = row;
}

static void add_declared(const operation *kind, const option_spec *spec)
{
    bool is_general = !(spec->flags & OPTION_OF_VERIFY);
    bool is_of_shape =
        is_general && !(spec->flags & OPTION_OF_FILES) && kind == shape_builder->operation;
    unsigned groups = (is_of_shape ? GROUP_OWN_CASE : 0U) |
                      (is_general && operation_is_offered(kind, false) ? GROUP_COMPUTE : 0U) |
                      (operation_is_offered(kind, true) ? GROUP_VERIFY : 0U);
    for (option *row = options; row < options + option_count; row++) {
        if ((row->group & GROUPS_OF_OPERATIONS) && strcmp(row->name, spec->name) == 0) {
            row->group |= groups;
            return;
        }
    }
    add_row((option){spec->name, spec->value_name, groups, true, option_parser(spec->type),
                     FIELD(scratch) + spec->offset, spec->help});
}

static void add_all_declared(unsigned of_verify)
{
    for (const operation *const *kind = all_operations; *kind; kind++) {
        for (const option_spec *spec = (*kind)->options; spec->name; spec++) {
            if ((spec->flags & OPTION_OF_VERIFY) == of_verify) {
                add_declared(*kind, spec);
            }
        }
    }
}

static void make_table(void)
{
    option_count = 0;
    for (size_t index = 0; index < COUNT_OF(commands_options); index++) {
        if (commands_options[index].name) {
            add_row(commands_options[index]);
        } else {
            add_all_declared(0);
            add_all_declared(OPTION_OF_VERIFY);
        }
    }
}

static const option *find_option(const char *argument, const char *command, unsigned groups)
{
    const char *name = strcmp(argument, "-h") == 0 ? "--help" : argument;
    size_t length = strcspn(name, "=");
    for (const option *row = options; row < options + option_count; row++) {
        if (strlen(row->name) == length && strncmp(row->name, name, length) == 0 &&
            (row->group & groups)) {
            return row;
        }
    }
    failure_set("%s takes no option %.*s; see `attnkit %s --help`", command, (int)length, name,
                command);
    return NULL;
}

static bool apply(command_line *line, const option *row, const char *value)
{
    if (row->value_name && !value) {
        return FAIL("%s needs a value: %s %s", row->name, row->name, row->value_name);
    }
    bool *given = &line->given[row - options];
    if (*given && row->value_name && row->parse != parse_list && row->parse != parse_microbatch &&
        row->parse != parse_skips && row->parse != parse_cache_types) {
        return FAIL("%s is given twice", row->name);
    }
    *given = true;
    line->values[row - options] = value;
    if (!row->parse(value, (char *)line + row->field_offset)) {
        return FAIL("%s takes %s, not \"%s\"", row->name, failure_message(), value ? value : "");
    }
    if (row->affects_results) {
        text_add_shell_word(&line->rerun, row->name);
        if (value) {
            text_add_shell_word(&line->rerun, value);
        }
    }
    return true;
}

static bool check_kernel_options(const command_line *line)
{
    const char *own = command_line_find(line, GROUP_KERNEL | GROUP_SAVE, "");
    const char *other = command_line_find(line, GROUP_VARIANT | GROUP_EXPORT | GROUP_SHARD, "");
    if (!line->kernel.spec) {
        return !own || FAIL("%s needs --kernel", own);
    }
    return (!other || FAIL("%s cannot go with --kernel", other)) &&
           (!line->kernel.tensors || kernel_is_python(line->kernel.spec) ||
            FAIL("--tensors needs a kernel in Python"));
}

bool command_line_parse(command_line *line, const char *command, unsigned groups, int count,
                        char **arguments)
{
    make_table();
    bool only_operands = false;
    for (int index = 0; index < count; index++) {
        const char *argument = arguments[index];
        if (only_operands || argument[0] != '-' || argument[1] == '\0') {
            if (line->operand_count == MAX_OPERANDS) {
                return FAIL("%s does not take the argument \"%s\"", command, argument);
            }
            line->operands[line->operand_count++] = argument;
            continue;
        }
        if (strcmp(argument, "--") == 0) {
            only_operands = true;
            continue;
        }
        const option *row = find_option(argument, command, groups);
        const char *value = strchr(argument, '=');
        if (value) {
            value++;
        } else if (row && row->value_name && index + 1 < count &&
                   strncmp(arguments[index + 1], "--", 2) != 0) {
            value = arguments[++index];
        }
        if (!row || !apply(line, row, value)) {
            return false;
        }
    }
    if (line->in_process && line->timeout_seconds > 0) {
        return FAIL("--timeout cannot go with --in-process, where nothing watches the driver");
    }
    return check_kernel_options(line) &&
           (!line->tunables || line->variant || FAIL("--tunables needs --variant"));
}

void command_line_free(command_line *line)
{
    text_free(&line->rerun);
    text_free(&line->suites);
    text_free(&line->disabled);
}

const char *command_line_find(const command_line *line, unsigned groups, const char *allowed)
{
    for (size_t index = 0; index < option_count; index++) {
        if (line->given[index] && (options[index].group & groups) &&
            !words_have(allowed, options[index].name)) {
            return options[index].name;
        }
    }
    return NULL;
}

bool command_line_read_options(const command_line *line, const operation *kind,
                               problem_options *out)
{
    *out = (problem_options){0};
    for (size_t index = 0; index < option_count; index++) {
        if (!line->given[index] || !(options[index].group & GROUPS_OF_OPERATIONS)) {
            continue;
        }
        const option_spec *spec = kind->options;
        while (spec->name && strcmp(spec->name, options[index].name) != 0) {
            spec++;
        }
        if (!spec->name) {
            return FAIL("%s takes no option %s", kind->name, options[index].name);
        }
        (void)option_parser(spec->type)(line->values[index], (char *)out + spec->offset);
    }
    return !out->out_layout.set || out->layout != LAYOUT_THD ||
           FAIL("--out-layout cannot go with --layout thd");
}

void add_options_help(text *out, unsigned groups)
{
    for (const option *row = options; row < options + option_count; row++) {
        if (row->group & groups) {
            text_add(out, "  %s %-*s %s\n", row->name, 18 - (int)strlen(row->name),
                     row->value_name ? row->value_name : "", row->help);
        }
    }
}
