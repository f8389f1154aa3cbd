/* Which cases suit somebody else's kernel, and those that only such kernels need. */
#include "ops/attention/cases.h"
#include "foreign/foreign.h"

#include <string.h>

enum {
    GUARD_TRAIT = MAX_TRAITS - 1
};

/* clang-format off */
#define SQUARE(length, size) SHAPE(1, 2, 2, length, length, size)
#define SCORES_OF(sign) SQUARE(128, 64), THE(Q) = ALL(10), THE(K) = NORMAL((sign) * 12, 0.125)
#define GUARD(label, kind, ...) ATTENTION(label, .traits[GUARD_TRAIT] = (kind), __VA_ARGS__)
#define MISSHAPEN(label, kind) GUARD(label, kind, SHAPE(4, 2, 2, 128, 128, 64))
#define ODD_HEAD(size) GUARD("head-size-" #size, GUARD_REFUSAL_PASSES, SQUARE(128, size))

/* They come first, because each fails for one reason only. */
static const test_case kernel_cases[] = {
    ATTENTION("plain", SQUARE(160, 64)),
    ATTENTION("causal", SQUARE(160, 64), CAUSAL),
    ATTENTION("large-scores", SCORES_OF(1)),
    ATTENTION("negative-scores", SCORES_OF(-1)),
    ATTENTION("rows-far-apart", SQUARE(128, 64), THE(Q) = LINEAR(ROW_SLOPE, 0, 0.25), THE(K) = NORMAL(2, 0.03125)),
    ATTENTION("higher-scores-ahead", SQUARE(128, 64), CAUSAL, THE(Q) = ALL(8), THE(K) = LINEAR(ROW_SLOPE, 0, 0.125)),
    ATTENTION("scores-below-a-finite-mask", SQUARE(128, 64), CAUSAL, THE(Q) = ALL(40), THE(K) = ALL(-40)),
    ATTENTION("ragged", SQUARE(131, 64)),
    ATTENTION("long-sums", ONE_HEAD(1024, 1024), THE(Q) = ALL(0), THE(V) = NORMAL(100, 1)),
    ATTENTION("long-sums-bf16", ONE_HEAD(35, 4096), .dtype = AK_BF16, THE(Q) = ALL(0), THE(V) = NORMAL(1, 0.125)),
    ATTENTION("f32", SQUARE(200, 64), .dtype = AK_F32),
    ATTENTION("f32-causal", SQUARE(200, 64), .dtype = AK_F32, CAUSAL),
    ATTENTION("one-token", SQUARE(1, 64), CAUSAL),
    ATTENTION("head-32", SQUARE(130, 32), CAUSAL),
    ATTENTION("head-128", SQUARE(130, 128)),
    ATTENTION("head-256", SQUARE(130, 256), CAUSAL),
    ATTENTION("needles-bf16", SQUARE(257, 64), NEEDLES, CAUSAL, .dtype = AK_BF16),
    ATTENTION("needles-1100", ONE_HEAD(1100, 1100), NEEDLES, CAUSAL),
    ATTENTION("needles-batch", SHAPE(3, 5, 5, 70, 70, 64), NEEDLES),
    ATTENTION("additive-mask", SQUARE(136, 64), .mask_dtype = AK_F16),
    ATTENTION("softcap", SQUARE(130, 64), SOFTCAP(5), THE(Q) = NORMAL(0, 4)),
    ATTENTION("alibi", SQUARE(130, 64), .flags = CASE_ALIBI),
    ATTENTION("q8_0", SHAPE(1, 4, 2, 40, 256, 64), .k_dtype = AK_Q8_0, .v_dtype = AK_Q8_0, NEEDLES, CAUSAL),
    ATTENTION("q4_0", SHAPE(1, 4, 2, 1, 256, 64), .k_dtype = AK_Q4_0, .v_dtype = AK_Q4_0, NEEDLES),
    BACKWARD("gradients-bf16", SQUARE(130, 128), .dtype = AK_BF16, CAUSAL),
    BACKWARD("gradients-f32", SQUARE(130, 64), .dtype = AK_F32),
};

static const test_case guard_cases[] = {
    MISSHAPEN("k-and-v-lengths-differ", GUARD_SHORT_V),
    MISSHAPEN("q-and-k-head-sizes-differ", GUARD_NARROW_K),
    MISSHAPEN("batch-sizes-differ", GUARD_FEWER_SEQUENCES),
    GUARD("three-axes", GUARD_THREE_AXES, SQUARE(128, 64)),
    ODD_HEAD(33), ODD_HEAD(40), ODD_HEAD(80), ODD_HEAD(96),
    GUARD("transposed-views", GUARD_REFUSAL_PASSES, SHAPE(2, 3, 3, 128, 128, 64), BSHD),
    GUARD("sliced-views", GUARD_REFUSAL_PASSES, SHAPE(2, 3, 3, 128, 128, 64), .row_gap = 64),
};
/* clang-format on */

guard_kind foreign_guard_of(const test_case *row)
{
    return (guard_kind)row->traits[GUARD_TRAIT];
}

const char *foreign_why_not(const test_case *row)
{
    if (foreign_is_delta(row)) {
        return foreign_why_not_delta(row);
    }
    if (row->builder != &attention_builder && row->builder != &attention_backward_builder) {
        return "only attention and the delta rule are judged";
    }
    if (row->options.layout == LAYOUT_THD || row->page_size || row->kv_lens.count > 0 ||
        row->options.own[ATTENTION_KV_LEN].set || (row->flags & CASE_GROWING)) {
        return "a kernel is given no packed sequences, pages or lengths";
    }
    const option_value *own = row->options.own;
    if (own[ATTENTION_DROPOUT].real != 0 || own[ATTENTION_TILED_MASK].set ||
        own[ATTENTION_MASK_GRADIENT].set || (row->flags & (CASE_MASK_FACTORS | CASE_SHARED_KEYS))) {
        return "a kernel is given no dropout or shared keys, and only a plain mask";
    }
    /* Few libraries promise these, so a kernel that differs is not wrong. */
    const pattern *mask = &row->values[ATTENTION_MASK];
    bool is_extreme = (mask->kind >= PATTERN_CONSTANT && isfinite(mask->a) && mask->a <= -65504) ||
                      row->values[ATTENTION_Q].a > 65504 || row->values[ATTENTION_DOUT].a > 1024 ||
                      (row->options.scale.set && row->options.scale.real <= 0);
    if (is_extreme || row->junk.slots || case_breaks_a_rule(row) || row->shape.q_len == 0 ||
        row->shape.kv_len == 0 || row->shape.batch > UINT16_MAX) {
        return "it tests a promise that only attnkit makes";
    }
    return NULL;
}

static bool lists(const char *names, const char *name)
{
    text padded = {0};
    text glob = {0};
    text_add(&padded, ",%s,", names);
    text_add(&glob, "*,%s,*", name);
    bool found = glob_matches(glob.bytes, padded.bytes);
    text_free(&padded);
    text_free(&glob);
    return found;
}

static void add_case(selection *chosen, size_t place, selected_case one)
{
    chosen->cases = reallocate(chosen->cases, chosen->count + 1, sizeof *chosen->cases);
    memmove(chosen->cases + place + 1, chosen->cases + place,
            (chosen->count++ - place) * sizeof one);
    chosen->cases[place] = one;
}

static void add_suite(selection *chosen, size_t place, const case_suite *suite,
                      const foreign_request *request, const selection_rules *rules)
{
    for (const test_case *row = suite->cases; row < suite->cases + suite->count; row++) {
        guard_kind guard = foreign_guard_of(row);
        /* The struct of a C kernel cannot hold shapes that disagree. */
        bool applies = kernel_is_python(request->spec) || !guard || guard == GUARD_REFUSAL_PASSES;
        selected_case one = {.row = row};
        (void)snprintf(one.name, sizeof one.name, "%s/%s%s", suite->name, guard ? "" : "kernel-",
                       row->name);
        if (applies && (!rules->suites || lists(rules->suites, suite->name)) &&
            (!rules->filter || glob_matches(rules->filter, one.name))) {
            add_case(chosen, place++, one);
        }
    }
}

void foreign_select(selection *chosen, const foreign_request *request, const selection_rules *rules)
{
    if (rules && rules->own_case) {
        return;
    }
    size_t kept_count = 0;
    for (size_t index = 0; index < chosen->count; index++) {
        const test_case *row = chosen->cases[index].row;
        if (!foreign_why_not(row) && (kernel_is_python(request->spec) || !foreign_is_delta(row))) {
            chosen->cases[kept_count++] = chosen->cases[index];
        }
    }
    chosen->count = kept_count;
    if (rules) {
        add_suite(chosen, 0, &(case_suite)SUITE("edges", kernel_cases), request, rules);
        add_suite(chosen, chosen->count, &(case_suite)SUITE("guards", guard_cases), request, rules);
    }
}

bool foreign_runs(const foreign *judge, const selection *chosen, const test_case *row)
{
    bool has_own = false;
    for (size_t index = 0; index < chosen->count && !has_own; index++) {
        has_own = foreign_is_delta(chosen->cases[index].row) == judge->facts.is_delta;
    }
    return !has_own || foreign_is_delta(row) == judge->facts.is_delta;
}

test_case foreign_adopt(const foreign *judge, const test_case *row)
{
    test_case adopted = case_sized_for(row, !judge->facts.on_gpu);
    problem_options *options = &adopted.options;
    adopted.software_shape = (case_shape){0};
    /* ggml is always given f32 queries, and may round them to 16 bits. */
    if (strcmp(judge->facts.kind, "ggml") == 0 && row->dtype == AK_F32 && row->k_dtype &&
        !(row->flags & CASE_TIMED)) {
        adopted.dtype = AK_F16;
    }
    options->foreign = true;
    options->layout_given = true;
    if (foreign_is_delta(row)) {
        options->layout = LAYOUT_BSHD;
        return adopted;
    }
    options->own[ATTENTION_WITHOUT_LSE].set = true;
    options->own[ATTENTION_ROUNDED_SCORES].set = judge->request.rounded_scores;
    if (judge->facts.layout == LAYOUT_BSHD && options->layout != LAYOUT_THD) {
        options->layout = options->layout == LAYOUT_BSHD ? LAYOUT_BHSD : LAYOUT_BSHD;
    }
    return adopted;
}
