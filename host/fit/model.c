#include "fit/model.h"

#include "support/failure.h"

#include <inttypes.h>
#include <stdio.h>

/* f32 weights, gradients, and Adam's two moments. */
static const double state_bytes_per_parameter = 16;

static const fit_model modernbert_large = {.name = "ModernBERT-large",
                                           .layer_count = 28,
                                           .head_count = 16,
                                           .head_size = 64,
                                           .intermediate_size = 2624,
                                           .vocab_size = 50368,
                                           .dtype = AK_BF16,
                                           .gated_mlp = true,
                                           .tied_embeddings = true,
                                           .window_left = 64,
                                           .window_right = 64};

/* Comes before the options change whether the model is causal. */
static void apply_window_options(fit_model *model, const model_options *options)
{
    if (options->window[0].set) {
        /* A model without a window may list every layer as global. */
        if (model_count_windowed_layers(model) == 0) {
            model_set_global_layers(model, 0, 0);
        }
        model->window_left = options->window[0].whole;
        model->window_right = options->window[1].whole;
    } else if (options->bidirectional && model->causal) {
        model->window_right = model->window_left;
    }
    if (options->global_every.set) {
        model_set_global_layers(model, options->global_every.whole, 0);
    }
}

/* Returns whether the options change the model. */
static bool apply_options(fit_model *model, const model_options *options)
{
    const struct {
        option_value given;
        int64_t *field;
    } sizes[] = {{options->layers, &model->layer_count},
                 {options->heads, &model->head_count},
                 {options->kv_heads, &model->kv_head_count},
                 {options->head_size, &model->head_size},
                 {options->head_size, &model->value_head_size},
                 {options->hidden_size, &model->hidden_size},
                 {options->intermediate_size, &model->intermediate_size},
                 {options->vocab_size, &model->vocab_size}};
    bool changes = options->window[0].set || options->global_every.set || options->causal ||
                   options->bidirectional;
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        if (sizes[index].given.set) {
            *sizes[index].field = sizes[index].given.whole;
            changes = true;
        }
    }
    apply_window_options(model, options);
    if (options->dtype) {
        model->dtype = options->dtype;
        model->stored_as_f32 = false;
    }
    model->causal = (model->causal || options->causal) && !options->bidirectional;
    return changes;
}

static int64_t or_else(int64_t value, int64_t fallback)
{
    return value ? value : fallback;
}

static void fill_defaults(fit_model *model)
{
    model->kv_head_count = or_else(model->kv_head_count, model->head_count);
    model->head_size =
        or_else(model->head_size, model->hidden_size / or_else(model->head_count, 1));
    model->value_head_size = or_else(model->value_head_size, model->head_size);
    model->hidden_size = or_else(model->hidden_size, model->head_count * model->head_size);
    model->intermediate_size = or_else(model->intermediate_size, 4 * model->hidden_size);
    model->expert_count = or_else(model->expert_count, 1);
    model->active_expert_count = or_else(model->active_expert_count, 1);
}

static bool check_model(const fit_model *model)
{
    const struct {
        const char *what, *source;
        int64_t value, highest;
    } rules[] = {
        {"layer count", "num_hidden_layers or --layers", model->layer_count, MAX_LAYERS},
        {"head count", "num_attention_heads or --heads", model->head_count, MAX_HEADS},
        {"head size", "head_dim, hidden_size or --head-size", model->head_size, AK_MAX_HEAD_SIZE},
        {"value head size", "v_head_dim or --head-size", model->value_head_size, AK_MAX_HEAD_SIZE},
    };
    for (size_t index = 0; index < COUNT_OF(rules); index++) {
        if (rules[index].value == 0) {
            return FAIL("the model has no %s: it needs %s", rules[index].what, rules[index].source);
        }
        if (rules[index].value > rules[index].highest) {
            return FAIL("the model's %s is %" PRId64 ", but must be from 1 to %" PRId64,
                        rules[index].what, rules[index].value, rules[index].highest);
        }
    }
    return model->head_count % model->kv_head_count == 0 ||
           FAIL("the model's %" PRId64 " heads are not a multiple of its %" PRId64 " KV heads",
                model->head_count, model->kv_head_count);
}

bool model_create(fit_model *model, const model_options *options)
{
    if (options->causal && options->bidirectional) {
        return FAIL("--causal cannot go with --bidirectional");
    }
    *model = modernbert_large;
    model_set_global_layers(model, 3, 0);
    if (options->config && !model_read_config(options->config, model)) {
        return false;
    }
    if (apply_options(model, options)) {
        fit_model before = *model;
        (void)snprintf(model->name, sizeof model->name, "%.80s (changed)", before.name);
    }
    fill_defaults(model);
    return check_model(model) ||
           (options->config && FAIL("%s: %s", options->config, failure_message()));
}

double model_count_parameters(const fit_model *model)
{
    double projections = (double)(model->head_count + model->kv_head_count) *
                         (double)(model->head_size + model->value_head_size);
    double mlp =
        (model->gated_mlp ? 3 : 2) * (double)model->intermediate_size * (double)model->expert_count;
    double embeddings = (model->tied_embeddings ? 1 : 2) * (double)model->vocab_size;
    return (double)model->hidden_size *
           ((double)model->layer_count * (projections + mlp) + embeddings);
}

memory_estimate model_estimate(const fit_model *model, int64_t token_count, bool recomputes)
{
    double element = (double)element_bytes(model->dtype, 1);
    double layers = (double)model->layer_count;
    double hidden = (double)model->hidden_size;
    double one_layer = 4 * hidden + (model->gated_mlp ? 4 : 2) * (double)model->intermediate_size *
                                        (double)model->active_expert_count;
    double kept = recomputes ? layers * hidden + one_layer : layers * one_layer;
    return (memory_estimate){
        .state_bytes = state_bytes_per_parameter * model_count_parameters(model),
        .activation_bytes = (double)token_count * kept * element,
        .logit_bytes = (double)token_count * (double)model->vocab_size * (element + sizeof(float))};
}

double estimate_total(memory_estimate estimate)
{
    return estimate.state_bytes + estimate.activation_bytes + estimate.logit_bytes;
}
