#include "report/model.h"

#include <inttypes.h>
#include <math.h>

static double unless_zero(int64_t value)
{
    return value ? (double)value : NAN;
}

cJSON *model_create_kinds(const model *subject)
{
    cJSON *list = cJSON_CreateArray();
    for (size_t index = 0; index < subject->kind_count; index++) {
        const layer_kind *kind = &subject->kinds[index];
        const mixer *is = &kind->is;
        cJSON *item = json_append_object(list);
        json_add_text(item, "kind", mixer_type_name(is));
        json_add_real(item, "count", (double)kind->count);
        json_add_real(item, "heads", unless_zero(is->heads));
        json_add_real(item, "kv_heads", unless_zero(is->kv_heads));
        json_add_real(item, "head_size", unless_zero(is->head_size));
        json_add_real(item, "value_head_size", unless_zero(is->value_head_size));
        json_add_real(item, "window", unless_zero(mixer_window(is)));
        cJSON_AddBoolToObject(item, "chunked", is->chunk > 0);
        cJSON_AddBoolToObject(item, "causal", is->causal);
        cJSON_AddBoolToObject(item, "cross", is->cross);
        cJSON_AddBoolToObject(item, "sinks", is->sinks);
        cJSON_AddBoolToObject(item, "alibi", is->alibi);
        cJSON_AddBoolToObject(item, "bias", is->has_bias != 0);
        json_add_real(item, "softcap", is->softcap > 0 ? is->softcap : NAN);
        json_add_real(item, "keys", unless_zero(is->source_length));
        json_add_real(item, "caches", (double)kind->cache_count);
        json_add_real(item, "state_bytes", unless_zero(is->state_elements) * sizeof(float));
        cJSON *places = cJSON_AddArrayToObject(item, "indices");
        for (size_t layer = 0; layer < subject->layer_count; layer++) {
            if (subject->layers[layer].kind == index) {
                cJSON_AddItemToArray(places, cJSON_CreateNumber(subject->layers[layer].block));
            }
        }
    }
    return list;
}

static bool can_be_cached(const model *subject, ak_dtype dtype)
{
    return (CACHE_TYPES & TYPE_BIT(dtype)) && model_takes_cache_type(subject, dtype) &&
           model_cache_bytes(subject, dtype, 1) > 0;
}

void model_add_to_report(cJSON *report, const model *subject, int64_t context)
{
    cJSON *about = cJSON_AddObjectToObject(report, "model");
    json_add_text(about, "name", subject->name);
    json_add_real(about, "layers", (double)subject->block_count);
    json_add_real(about, "context", unless_zero(subject->context));
    json_add_real(about, "wanted_context", unless_zero(context));
    json_add_real(about, "hidden_size", (double)subject->hidden_size);
    json_add_real(about, "vocab_size", (double)subject->vocab_size);
    json_add_real(about, "parameters", subject->parameters);
    json_add_real(about, "weight_bytes", subject->weight_bytes);
    json_add_text(about, "weights_from", subject->weights_from);
    json_add_real(about, "state_bytes", model_state_bytes(subject));
    cJSON_AddBoolToObject(about, "cut_short", subject->is_cut_short);
    cJSON_AddBoolToObject(about, "other_parts", subject->has_other_parts);
    cJSON_AddItemToObject(report, "layers", model_create_kinds(subject));
    cJSON *sizes = cJSON_AddArrayToObject(report, "cache_sizes");
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        if (can_be_cached(subject, dtype)) {
            cJSON *item = json_append_object(sizes);
            json_add_text(item, "type", element_type_of(dtype)->name);
            json_add_real(item, "bytes",
                          subject->context ? model_cache_bytes(subject, dtype, subject->context)
                                           : NAN);
            json_add_real(item, "wanted_bytes",
                          context ? model_cache_bytes(subject, dtype, context) : NAN);
        }
    }
}

/* The gravest of its calls' verdicts. STATUS_COUNT when there is no such call. */
static case_status status_of(const model_run *run, ak_dtype dtype, call_phase phase)
{
    static const int gravity[STATUS_COUNT + 1] = {
        [STATUS_PASS] = 1, [STATUS_SKIP] = 2, [STATUS_ERROR] = 3, [STATUS_FAIL] = 4};
    case_status worst = STATUS_COUNT;
    for (size_t index = 0; index < run->calls->use_count; index++) {
        const call_use *use = &run->calls->uses[index];
        case_status status = run->bench->rows[use->call].checked.status;
        if (use->cache_type == dtype && (use->phase == phase || phase == PHASE_COUNT) &&
            gravity[status] > gravity[worst]) {
            worst = status;
        }
    }
    return worst;
}

bool model_is_served(const model_run *run)
{
    unsigned tried = 0;
    unsigned missed = 0;
    for (size_t index = 0; index < run->calls->use_count; index++) {
        const call_use *use = &run->calls->uses[index];
        unsigned types = use->phase == PHASE_ENCODER ? ~0U : TYPE_BIT(use->cache_type);
        tried |= use->phase == PHASE_ENCODER ? 0 : types;
        missed |= run->bench->rows[use->call].checked.status == STATUS_PASS ? 0 : types;
    }
    return missed == 0 || (tried & ~missed) != 0;
}

static bool same_point(const call_use *one, const call_use *other)
{
    return one->phase == other->phase && one->cache_type == other->cache_type &&
           one->depth == other->depth;
}

typedef struct token_time {
    double ms, ceiling_ms; /* over all layers; NaN when a call has none */
    bool is_noisy;
} token_time;

static token_time time_at(const model_run *run, const call_use *point)
{
    token_time total = {0};
    for (size_t index = 0; index < run->calls->use_count; index++) {
        const call_use *use = &run->calls->uses[index];
        const bench_row *row = &run->bench->rows[use->call];
        ak_ceiling_kind bound = AK_CEILING_BANDWIDTH;
        if (same_point(use, point)) {
            double ms = row->time.ms * (double)use->layer_count / (double)row->sized.shape.q_len;
            total.ms += row->checked.status == STATUS_PASS ? ms : NAN;
            total.ceiling_ms += ms * bench_ceiling_share(run->bench, row, &bound);
            total.is_noisy |= spread_is_too_wide(row->time.spread);
        }
    }
    return total;
}

static void add_times(cJSON *device, const model_run *run)
{
    cJSON *list = cJSON_AddArrayToObject(device, "times");
    const call_use *uses = run->calls->uses;
    for (size_t index = 0; index < run->calls->use_count; index++) {
        const call_use *use = &uses[index];
        const call_use *first = uses;
        while (!same_point(first, use)) {
            first++;
        }
        if (first == use && use->depth > 0) {
            token_time time = time_at(run, use);
            cJSON *item = json_append_object(list);
            json_add_text(item, "phase", call_phase_name(use->phase));
            json_add_text(item, "cache_type", element_type_of(use->cache_type)->name);
            json_add_real(item, "depth", (double)use->depth);
            json_add_real(item, "ms_per_token", time.ms);
            json_add_real(item, "ceiling_ms_per_token", time.ceiling_ms);
            cJSON_AddBoolToObject(item, "noisy", time.is_noisy);
        }
    }
}

static int64_t wanted_context(const model_run *run)
{
    return run->settings->context ? run->settings->context : run->subject->context;
}

static int64_t longest_context(const model_run *run, ak_dtype dtype)
{
    int64_t most = run->subject->context ? run->subject->context : AK_MAX_LENGTH;
    most = run->settings->context > most ? run->settings->context : most;
    if (isnan(run->budget_bytes)) {
        return most;
    }
    return model_longest_context(run->subject, dtype,
                                 run->budget_bytes - run->subject->weight_bytes, most);
}

/* NaN when it was not timed, or is too noisy to advise on. */
static double deepest_generation_ms(const model_run *run, ak_dtype dtype)
{
    const call_use *deepest = NULL;
    for (size_t index = 0; index < run->calls->use_count; index++) {
        const call_use *use = &run->calls->uses[index];
        if (use->phase == PHASE_GENERATION && use->cache_type == dtype &&
            use->depth > (deepest ? deepest->depth : 0)) {
            deepest = use;
        }
    }
    token_time time = deepest ? time_at(run, deepest) : (token_time){.ms = NAN};
    return time.is_noisy ? NAN : time.ms;
}

/* The most exact of the types that were right and hold the context, or else hold the most. */
static ak_dtype choose_type(const model_run *run)
{
    ak_dtype best = 0;
    int64_t best_held = 0;
    int64_t enough = wanted_context(run) ? wanted_context(run) : 1;
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        if (!can_be_cached(run->subject, dtype) ||
            status_of(run, dtype, PHASE_GENERATION) == STATUS_COUNT ||
            status_of(run, dtype, PHASE_COUNT) != STATUS_PASS) {
            continue;
        }
        int64_t held = longest_context(run, dtype);
        held = held < enough ? held : enough;
        bool is_finer = best && model_cache_bytes(run->subject, dtype, 1) >
                                    model_cache_bytes(run->subject, best, 1);
        if (held > best_held || (held == best_held && is_finer)) {
            best = dtype;
            best_held = held;
        }
    }
    return best;
}

static void add_advice(cJSON *device, const model_run *run)
{
    const double worth_saying = 1.2;
    ak_dtype best = choose_type(run);
    text why = {0};
    if (best && longest_context(run, best) < wanted_context(run)) {
        text_add(&why,
                 "no type that was right holds %" PRId64
                 " tokens here, and this one holds %" PRId64,
                 wanted_context(run), longest_context(run, best));
    } else if (best) {
        text_add(&why, "it is the most exact of the types that were right%s",
                 isnan(run->budget_bytes) ? "" : " and hold the context");
    }
    for (ak_dtype dtype = AK_F32; best && element_type_of(dtype); dtype++) {
        double gain = deepest_generation_ms(run, best) / deepest_generation_ms(run, dtype);
        if (gain >= worth_saying) {
            text_add(&why, "; %s is %.1f times as fast in deep generation",
                     element_type_of(dtype)->name, gain);
        }
    }
    json_add_text(device, "cache_type", best ? element_type_of(best)->name : NULL);
    json_add_text(device, "cache_type_reason", why.bytes);
    text_free(&why);
}

void model_add_answer(cJSON *device, const model_run *run)
{
    json_add_real(device, "budget_bytes", run->budget_bytes);
    bool knows_memory = !isnan(run->budget_bytes);
    double fixed_bytes = run->subject->weight_bytes + model_state_bytes(run->subject);
    cJSON_AddItemToObject(device, "weights_fit",
                          knows_memory ? cJSON_CreateBool(fixed_bytes <= run->budget_bytes)
                                       : cJSON_CreateNull());
    cJSON_AddBoolToObject(device, "reduced", run->settings->is_reduced);
    cJSON *list = cJSON_AddArrayToObject(device, "cache_types");
    for (ak_dtype dtype = AK_F32; element_type_of(dtype); dtype++) {
        bool is_cached = can_be_cached(run->subject, dtype);
        if (!is_cached && status_of(run, dtype, PHASE_COUNT) == STATUS_COUNT) {
            continue;
        }
        cJSON *item = json_append_object(list);
        json_add_text(item, "type", element_type_of(dtype)->name);
        json_add_real(item, "longest_context",
                      is_cached && knows_memory ? (double)longest_context(run, dtype) : NAN);
        for (call_phase phase = PHASE_ENCODER; phase < PHASE_COUNT; phase++) {
            case_status status = status_of(run, dtype, phase);
            json_add_text(item, call_phase_name(phase),
                          status == STATUS_COUNT ? NULL : case_status_name(status));
        }
    }
    add_times(device, run);
    add_advice(device, run);
}
