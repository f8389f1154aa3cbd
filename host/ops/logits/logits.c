#include "ops/logits/logits.h"

#include "support/failure.h"
#include "verify/cause.h"

#include <inttypes.h>
#include <math.h>

#define LOGIT_SOURCES                                                  \
    [LOGITS_GIVEN] = {"logits", 0, FLOATING_TYPES, NULL},              \
    [LOGITS_HIDDEN] = {"hidden", 0, FLOATING_TYPES, "hidden_states "}, \
    [LOGITS_WEIGHT] = {"weight", 0, FLOATING_TYPES, NULL}

static const slot_spec cross_entropy_slots[CROSS_ENTROPY_SLOT_COUNT] = {
    LOGIT_SOURCES,
    [LOGITS_TOKENS] = {"targets", SLOT_REQUIRED, TYPE_BIT(AK_I32), "target labels "},
    [LOGITS_LOSS] = {"loss", SLOT_OUTPUT, 0, NULL},
    [LOGITS_DLOGITS] = {"dlogits", SLOT_OUTPUT, 0, NULL},
    [LOGITS_DHIDDEN] = {"dhidden", SLOT_OUTPUT, 0, NULL},
    [LOGITS_DWEIGHT] = {"dweight", SLOT_OUTPUT, 0, NULL},
};

static const slot_spec sample_slots[SAMPLE_SLOT_COUNT] = {
    LOGIT_SOURCES,
    [LOGITS_TOKENS] = {"tokens", SLOT_OUTPUT, 0, NULL},
};

/* clang-format off */
#define CHUNK_OPTIONS \
    {"--chunk", "ROWS", OPTION_COUNT, OWN_OPTION(LOGITS_CHUNK_ROWS), OPTION_OF_METHOD, \
     "cross-entropy, sample: the most rows of logits at a time"}, \
    {"--chunk-columns", "N", OPTION_COUNT, OWN_OPTION(LOGITS_CHUNK_COLUMNS), OPTION_OF_METHOD, "and the most columns"}

static const option_spec cross_entropy_options[] = {CHUNK_OPTIONS, WORKING_TYPE_OPTION, {0}};

static const option_spec sample_options[] = {
    CHUNK_OPTIONS,
    {"--temperature", "T", OPTION_REAL, OWN_OPTION(SAMPLE_TEMPERATURE), 0,
     "sample: divides the logits; 0 takes the maximum (default 1)"},
    SEED_OPTION(SAMPLE_SEED),
    {0},
};
/* clang-format on */

static const cause causes[] = {GENERAL_CAUSES, {0}};

logits_sizes logits_sizes_of(const problem *subject)
{
    const array *logits = &subject->tensors[LOGITS_GIVEN];
    const array *hidden = &subject->tensors[LOGITS_HIDDEN];
    if (logits->dtype) {
        return (logits_sizes){logits->sizes[0], logits->sizes[1], 0};
    }
    return (logits_sizes){hidden->sizes[0], subject->tensors[LOGITS_WEIGHT].sizes[0],
                          hidden->sizes[1]};
}

static bool check_sources(const problem *subject)
{
    bool projects = !problem_has(subject, LOGITS_GIVEN);
    if (problem_has(subject, LOGITS_HIDDEN) != projects ||
        problem_has(subject, LOGITS_WEIGHT) != projects) {
        return FAIL("%s needs either logits, or both hidden and weight", subject->operation->name);
    }
    logits_sizes sizes = logits_sizes_of(subject);
    array weight = subject->tensors[LOGITS_HIDDEN];
    weight.sizes[0] = sizes.vocabulary_size;
    return problem_expect_rank(subject, LOGITS_GIVEN, 2, "(N, V)") &&
           problem_expect_rank(subject, LOGITS_HIDDEN, 2, "(N, D)") &&
           problem_expect_like(subject, LOGITS_WEIGHT, &weight) &&
           check_within("the row count", sizes.row_count, 0, AK_MAX_LENGTH) &&
           check_within("the vocabulary size", sizes.vocabulary_size, 1, AK_MAX_LENGTH) &&
           check_within("the hidden size", sizes.hidden_size, projects, AK_MAX_HIDDEN_SIZE);
}

static bool define_tokens(const problem *subject, array *tokens)
{
    int64_t row_count = logits_sizes_of(subject).row_count;
    return array_define(tokens, AK_I32, 1, &row_count, 0);
}

static bool complete_cross_entropy(problem *subject)
{
    array targets;
    if (!check_sources(subject) || !define_tokens(subject, &targets) ||
        !problem_expect_like(subject, LOGITS_TOKENS, &targets)) {
        return false;
    }
    for (int slot = LOGITS_GIVEN; slot <= LOGITS_WEIGHT; slot++) {
        problem_define_like(subject, LOGITS_DLOGITS + slot, &subject->tensors[slot]);
    }
    return problem_has(subject, LOGITS_LOSS) ||
           array_define(&subject->tensors[LOGITS_LOSS], AK_F32, 1, (const int64_t[]){1}, 0);
}

static bool complete_sample(problem *subject)
{
    float temperature = subject->options.own[SAMPLE_TEMPERATURE].real;
    return (temperature >= 0 ||
            FAIL("the temperature is %g, but must not be negative", temperature)) &&
           check_sources(subject) &&
           (problem_has(subject, LOGITS_TOKENS) ||
            define_tokens(subject, &subject->tensors[LOGITS_TOKENS]));
}

static bool check_targets(const problem *subject)
{
    logits_sizes sizes = logits_sizes_of(subject);
    for (int64_t row = 0; row < sizes.row_count; row++) {
        int64_t target = (int64_t)array_get(&subject->tensors[LOGITS_TOKENS], row);
        if (target != AK_IGNORED_TARGET && (target < 0 || target >= sizes.vocabulary_size)) {
            return FAIL("targets[%" PRId64 "] is %" PRId64 ", but must be from 0 to %" PRId64
                        ", or %d to be ignored",
                        row, target, sizes.vocabulary_size - 1, AK_IGNORED_TARGET);
        }
    }
    return true;
}

/* What in a row leaves no token to draw, or NULL. An infinite factor makes logits of NaN. */
static const char *obstacle_in_row(const array *source, int64_t row, bool is_factor)
{
    int64_t start = array_row_offset(source, row);
    bool has_choice = false;
    for (int64_t column = 0; column < source->sizes[1]; column++) {
        double value = array_get(source, start + column);
        if (isnan(value) || (is_factor && isinf(value))) {
            return isnan(value) ? "NaN" : "an infinity";
        }
        has_choice |= value > -INFINITY;
    }
    return has_choice ? NULL : "only -inf";
}

/* Refuses rows for which a device would give the token -1. */
static bool check_drawable(const problem *subject)
{
    for (int slot = LOGITS_GIVEN; slot <= LOGITS_WEIGHT; slot++) {
        const array *source = &subject->tensors[slot];
        for (int64_t row = 0; source->dtype && row < source->sizes[0]; row++) {
            const char *obstacle = obstacle_in_row(source, row, slot != LOGITS_GIVEN);
            if (obstacle) {
                return FAIL("row %" PRId64 " of %s holds %s, so no token can be drawn", row,
                            sample_slots[slot].name, obstacle);
            }
        }
    }
    return true;
}

static ak_status plan_either(const problem *subject, ak_device *device,
                             const ak_plan_options *options, ak_plan **plan)
{
    logits_sizes sizes = logits_sizes_of(subject);
    bool samples = subject->operation->id == AK_OP_SAMPLE;
    ak_logits_desc desc = {
        .struct_size = sizeof desc,
        .flags = samples ? 0U : AK_LOGITS_GRADIENTS,
        .dtype = subject->tensors[sizes.hidden_size ? LOGITS_HIDDEN : LOGITS_GIVEN].dtype,
        .vocabulary_size = (uint32_t)sizes.vocabulary_size,
        .hidden_size = (uint32_t)sizes.hidden_size,
        .max_rows = problem_planned_length(subject, sizes.row_count),
        .chunk_rows = (uint32_t)subject->options.own[LOGITS_CHUNK_ROWS].whole,
        .chunk_columns = (uint32_t)subject->options.own[LOGITS_CHUNK_COLUMNS].whole,
    };
    return (samples ? ak_sample_plan : ak_cross_entropy_plan)(device, &desc, options, plan);
}

static ak_status record_cross_entropy(const problem *subject, const device_call *call,
                                      const ak_plan *plan, ak_stream *stream)
{
    (void)subject;
    ak_cross_entropy_args args = {
        .struct_size = sizeof args,
        .logits = call->tensors[LOGITS_GIVEN],
        .hidden = call->tensors[LOGITS_HIDDEN],
        .weight = call->tensors[LOGITS_WEIGHT],
        .targets = call->tensors[LOGITS_TOKENS],
        .loss = call->tensors[LOGITS_LOSS],
        .dlogits = call->tensors[LOGITS_DLOGITS],
        .dhidden = call->tensors[LOGITS_DHIDDEN],
        .dweight = call->tensors[LOGITS_DWEIGHT],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
    };
    return ak_cross_entropy_run(stream, plan, &args);
}

static ak_status record_sample(const problem *subject, const device_call *call, const ak_plan *plan,
                               ak_stream *stream)
{
    const option_value *own = subject->options.own;
    ak_sample_args args = {
        .struct_size = sizeof args,
        .flags = AK_SAMPLE_TEMPERATURE_SET,
        .logits = call->tensors[LOGITS_GIVEN],
        .hidden = call->tensors[LOGITS_HIDDEN],
        .weight = call->tensors[LOGITS_WEIGHT],
        .tokens = call->tensors[LOGITS_TOKENS],
        .workspace = call->workspace,
        .workspace_offset_bytes = call->workspace_offset_bytes,
        .seed = own[SAMPLE_SEED].wide,
        .row_offset = own[SAMPLE_ROW_OFFSET].wide,
        .temperature = own[SAMPLE_TEMPERATURE].set ? own[SAMPLE_TEMPERATURE].real : 1,
    };
    return ak_sample_run(stream, plan, &args);
}

const operation cross_entropy_operation = {
    .name = "cross-entropy",
    .id = AK_OP_CROSS_ENTROPY,
    .slots = cross_entropy_slots,
    .slot_count = CROSS_ENTROPY_SLOT_COUNT,
    .options = cross_entropy_options,
    .causes = causes,
    .complete = complete_cross_entropy,
    .check_contents = check_targets,
    .plan = plan_either,
    .record = record_cross_entropy,
    .reference = reference_cross_entropy,
};

const operation sample_operation = {
    .name = "sample",
    .id = AK_OP_SAMPLE,
    .slots = sample_slots,
    .slot_count = SAMPLE_SLOT_COUNT,
    .options = sample_options,
    .why_not_judged = "its tokens depend on the generator",
    .complete = complete_sample,
    .check_contents = check_drawable,
    .plan = plan_either,
    .record = record_sample,
    .reference = reference_sample,
};
