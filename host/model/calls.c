#include "model/calls.h"

#include "ops/attention/cases.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEPTH_COUNT = 3,
    DEPTH_RATIO = 4,
    MOST_DEPTH = 131072, /* whatever the context */
    MOST_ENCODED = 8192,
    UNSTATED_CONTEXT = 2048,
    RAGGED_KEYS = 37 /* past a window and its queries, so that no edge lies on a tile's */
};

typedef struct call_sizes {
    int64_t queries[PHASE_COUNT];
    int64_t usual_depth, checked_depth;
} call_sizes;

/* 512 is the piece in which llama.cpp takes a prompt. */
static const call_sizes on_gpu = {{0, 512, 32, 1}, 32768, 1999};
static const call_sizes on_software = {{0, 32, 17, 1}, 512, 199};

typedef struct call_maker {
    model_calls *calls;
    const call_settings *settings;
    const call_sizes *sizes;
    const layer_kind *kind;
    size_t number; /* of the kind, from 1 */
    ak_dtype cache_type;
} call_maker;

const char *call_phase_name(call_phase phase)
{
    static const char *const names[PHASE_COUNT] = {"encoder", "prompt", "reply", "generation"};
    return names[phase];
}

static int64_t least(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

/* An engine keeps only the keys that a window or a chunk can still see. */
static case_shape shape_at(const mixer *is, const call_sizes *sizes, call_phase phase,
                           int64_t depth, int64_t spare_keys)
{
    int64_t keys = is->source_length ? is->source_length : depth;
    int64_t queries = phase == PHASE_ENCODER ? keys : least(sizes->queries[phase], depth);
    if (is->chunk) {
        keys = least(keys, is->chunk);
        queries = least(queries, keys);
    } else if (is->causal && is->window_left >= 0) {
        keys = least(keys, is->window_left + queries + spare_keys);
    }
    return (case_shape){1, is->heads, is->kv_heads, queries, keys, is->head_size};
}

static test_case row_of(const call_maker *maker, const mixer *is, case_shape shape)
{
    test_case row = {.builder = &attention_builder,
                     .flags =
                         CASE_TIMED | (is->sinks ? CASE_SINKS : 0U) | (is->alibi ? CASE_ALIBI : 0U),
                     .shape = shape,
                     .value_head_size = is->value_head_size,
                     .dtype = maker->settings->dtype,
                     .k_dtype = maker->cache_type,
                     .v_dtype = maker->cache_type,
                     .mask_dtype = is->has_bias ? maker->settings->dtype : 0,
                     .mask_axes = is->has_bias ? "hqk" : NULL};
    option_value *own = row.options.own;
    own[ATTENTION_CAUSAL].set = is->causal;
    own[ATTENTION_VALUES_IN_KEYS].set = is->type == MIXER_LATENT;
    own[ATTENTION_SOFTCAP].real = is->softcap;
    if (mixer_has_window(is)) {
        own[ATTENTION_WINDOW_LEFT] = (option_value){true, .whole = is->window_left};
        own[ATTENTION_WINDOW_RIGHT] = (option_value){true, .whole = is->window_right};
    }
    return row;
}

/* The name says all that can differ between two calls, so equal names share one case. */
static void add_use(const call_maker *maker, const test_case *row, call_phase phase, int64_t depth,
                    const char *remark)
{
    model_calls *calls = maker->calls;
    model_call added = {.row = *row};
    (void)snprintf(added.name, sizeof added.name, "kind%zu-%s-%s-%" PRId64 "x%" PRId64 "%s",
                   maker->number, call_phase_name(phase), element_type_of(maker->cache_type)->name,
                   row->shape.q_len, row->shape.kv_len, remark);
    size_t index = 0;
    while (index < calls->count && strcmp(calls->items[index].name, added.name) != 0) {
        index++;
    }
    if (index == calls->count) {
        calls->items = reallocate(calls->items, ++calls->count, sizeof added);
        calls->items[index] = added;
    }
    calls->uses = reallocate(calls->uses, calls->use_count + 1, sizeof *calls->uses);
    calls->uses[calls->use_count++] =
        (call_use){phase, maker->cache_type, depth, maker->kind->count, index};
}

static void add_call(const call_maker *maker, const mixer *is, call_phase phase, int64_t depth,
                     const char *remark)
{
    bool is_timed = !*remark;
    test_case row =
        row_of(maker, is, shape_at(is, maker->sizes, phase, depth, is_timed ? 0 : RAGGED_KEYS));
    if (maker->settings->shrinks_on_software) {
        row.software_shape =
            shape_at(is, &on_software, phase, least(depth, on_software.usual_depth), 0);
    }
    if (!is_timed) {
        row.values[ATTENTION_Q] = (pattern){.kind = PATTERN_NEEDLES};
    }
    add_use(maker, &row, phase, is_timed ? depth : 0, remark);
}

/* Random inputs hide a dropped key, so each phase is also checked with needles, at a depth that
 * reaches past the window. */
static void add_checks(const call_maker *maker, call_phase phase, int64_t deepest)
{
    mixer is = maker->kind->is;
    int64_t depth = maker->sizes->checked_depth;
    if (is.window_left >= 0) {
        depth =
            is.window_left + maker->sizes->queries[phase] + RAGGED_KEYS + (is.causal ? 0 : depth);
    }
    depth = least(depth, deepest);
    add_call(maker, &is, phase, depth, "-needles");
    if (is.type == MIXER_LATENT && phase == PHASE_PROMPT &&
        maker->cache_type == maker->settings->dtype) {
        is.type = MIXER_ATTENTION;
        is.kv_heads = is.heads;
        is.head_size = is.expanded_head_size;
        is.value_head_size = is.expanded_value_size;
        add_call(maker, &is, phase, depth, "-expanded");
    }
}

static void add_phase(const call_maker *maker, call_phase phase, int64_t deepest)
{
    const mixer *is = &maker->kind->is;
    int64_t depths[DEPTH_COUNT];
    int count = 0;
    if (phase == PHASE_ENCODER) {
        deepest = is->source_length ? is->source_length : least(deepest, MOST_ENCODED);
    }
    bool has_one = phase == PHASE_REPLY || (phase == PHASE_ENCODER && is->source_length);
    for (int64_t depth = deepest; depth > 0 && count < (has_one ? 1 : DEPTH_COUNT);
         depth /= DEPTH_RATIO) {
        depths[count++] = depth;
    }
    if (!maker->settings->only_timed) {
        add_checks(maker, phase, deepest);
    }
    while (count > 0) {
        add_call(maker, is, phase, depths[--count], "");
    }
}

static int64_t deepest_of(const model *subject, const call_settings *settings,
                          const call_sizes *sizes)
{
    int64_t stated = subject->context ? subject->context : UNSTATED_CONTEXT;
    int64_t context = settings->context ? settings->context : stated;
    return least(context,
                 settings->context && !settings->is_reduced ? MOST_DEPTH : sizes->usual_depth);
}

bool model_calls_create(model_calls *calls, const model *subject, const call_settings *settings)
{
    *calls = (model_calls){0};
    call_maker maker = {.calls = calls,
                        .settings = settings,
                        .sizes = settings->is_reduced ? &on_software : &on_gpu};
    unsigned usual = TYPE_BIT(settings->dtype) | TYPE_BIT(AK_Q8_0) | TYPE_BIT(AK_Q4_0);
    int64_t deepest = deepest_of(subject, settings, maker.sizes);
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        bool is_possible = model_takes_cache_type(subject, dtype);
        if (!is_possible && (settings->cache_types & TYPE_BIT(dtype))) {
            return FAIL("this model cannot have a cache of %s, whose blocks of %d do not divide "
                        "its heads",
                        element_type_of(dtype)->name, element_type_of(dtype)->block_elements);
        }
        bool is_wanted = (settings->cache_types ? settings->cache_types : usual) & TYPE_BIT(dtype);
        maker.cache_type = dtype;
        for (size_t index = 0; index < subject->kind_count; index++) {
            maker.kind = &subject->kinds[index];
            maker.number = index + 1;
            bool encodes = mixer_is_encoder(&maker.kind->is);
            if (encodes && dtype == settings->dtype) {
                add_phase(&maker, PHASE_ENCODER, deepest);
            }
            bool runs =
                !encodes && is_wanted && is_possible && maker.kind->is.type != MIXER_RECURRENT;
            for (call_phase phase = PHASE_PROMPT; phase < PHASE_COUNT && runs; phase++) {
                add_phase(&maker, phase, deepest);
            }
        }
    }
    for (size_t index = 0; index < calls->count; index++) {
        calls->items[index].row.name = calls->items[index].name;
    }
    return true;
}

bool call_use_mask(test_case *row)
{
    option_value *own = row->options.own;
    if (!own[ATTENTION_CAUSAL].set || own[ATTENTION_WINDOW_LEFT].set || row->mask_dtype) {
        return false;
    }
    own[ATTENTION_CAUSAL].set = false;
    row->mask_dtype = row->dtype;
    row->values[ATTENTION_MASK] = (pattern){
        .kind = PATTERN_TRIANGLE, .index = row->shape.kv_len - row->shape.q_len, .b = -INFINITY};
    return true;
}

void model_calls_free(model_calls *calls)
{
    free(calls->items);
    free(calls->uses);
    *calls = (model_calls){0};
}

void model_calls_select(const model_calls *calls, const char *filter, selection *chosen)
{
    *chosen = (selection){.cases = allocate(calls->count, sizeof(selected_case))};
    for (size_t index = 0; index < calls->count; index++) {
        selected_case *next = &chosen->cases[chosen->count];
        (void)snprintf(next->name, sizeof next->name, "model/%s", calls->items[index].name);
        next->row = &calls->items[index].row;
        chosen->count += !filter || glob_matches(filter, next->name);
    }
}
