/* The command line, parsed by one table. */
#ifndef HOST_CLI_OPTIONS_H
#define HOST_CLI_OPTIONS_H

#include "cli/values.h"
#include "foreign/foreign.h"
#include "operation/problem.h"
#include "support/text.h"

/* A command takes the options of the groups that it names. */
enum {
    GROUP_GENERAL = 1 << 0,
    GROUP_DEVICE = 1 << 1,
    GROUP_VARIANT = 1 << 2,
    GROUP_CASES = 1 << 3,
    GROUP_SHAPE = 1 << 4,
    GROUP_JSON = 1 << 5,
    GROUP_JUNIT = 1 << 6,
    GROUP_HTML = 1 << 7,
    GROUP_OUT = 1 << 8,
    GROUP_EXPORT = 1 << 9,
    GROUP_SHARD = 1 << 10,
    GROUP_TIMING = 1 << 11,
    GROUP_BENCH = 1 << 12,
    GROUP_TUNE = 1 << 13,
    GROUP_COMPARE = 1 << 14,
    GROUP_FIT = 1 << 15,
    GROUP_OFFLINE = 1 << 16,
    GROUP_ISOLATION = 1 << 17,
    GROUP_CONTRIBUTE = 1 << 23,
    /* The options that operations declare. */
    GROUP_OWN_CASE = 1 << 18,
    GROUP_COMPUTE = 1 << 19,
    GROUP_VERIFY = 1 << 20,
    /* Somebody else's kernel. */
    GROUP_KERNEL = 1 << 28,
    GROUP_SAVE = 1 << 29,
    GROUP_MODEL = 1 << 24,      /* those of `model` alone */
    GROUP_MODEL_CALLS = 1 << 25 /* which of a model's calls are made */
};

enum {
    MAX_OPERANDS = 32,
    MAX_OPTIONS = 128
};

/* Zero is the default throughout. The strings point into argv. */
typedef struct command_line {
    const char *program;
    char **arguments; /* all of main's */
    const char *operands[MAX_OPERANDS];
    int operand_count;
    bool given[MAX_OPTIONS];         /* by row of the table of options */
    const char *values[MAX_OPTIONS]; /* likewise */
    text rerun; /* the options that affect a case's result, quoted for a shell */

    bool help, verbose, require_gpu, full, full_size, list;
    const char *device, *variant, *tunables, *cache_dir, *devices_file;
    const char *filter, *json, *junit, *out;
    text suites, disabled; /* comma-separated */
    const char *html;
    bool dry_run, in_process;
    int repeats;
    unsigned skips; /* SKIP_* */
    double min_speedup, max_slowdown, budget_seconds, timeout_seconds;
    uint64_t seed;
    const char *profile, *out_dir, *export_dir;
    int64_t shape[4];
    ak_dtype dtype;
    option_value kv_heads, kv_len;
    const char *shard;
    problem_options scratch; /* only for checking values; see command_line_read_options */
    foreign_request kernel;
    fit_options fit; /* also the model of `model` and `tune` */
    option_value context;
    optional_bytes weights;
    unsigned cache_types; /* TYPE_BIT of each */
} command_line;

/* `arguments` are what follows the command's name. Call command_line_free in any event. */
bool command_line_parse(command_line *line, const char *command, unsigned groups, int count,
                        char **arguments);
void command_line_free(command_line *line);

/* The name of an option of these groups that was given and is not among `allowed`, or NULL. */
const char *command_line_find(const command_line *line, unsigned groups, const char *allowed);

/* Gives the options of an operation. Fails when one that was given is another's. */
bool command_line_read_options(const command_line *line, const operation *kind,
                               problem_options *out);

void add_options_help(text *out, unsigned groups);

#endif
