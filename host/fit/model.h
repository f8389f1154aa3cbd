/* The transformer that `fit` asks about, and the estimate of what lies outside its attention. */
#ifndef HOST_FIT_MODEL_H
#define HOST_FIT_MODEL_H

#include "operation/options.h"

enum {
    MAX_LAYERS = 512,
    MAX_HEADS = 1024
};

typedef struct fit_model {
    char name[96];
    int64_t layer_count, head_count, kv_head_count, head_size, value_head_size;
    int64_t hidden_size, intermediate_size, vocab_size;
    int64_t expert_count, active_expert_count;
    ak_dtype dtype;
    bool causal, gated_mlp, tied_embeddings;
    bool stored_as_f32; /* by its config.json, which says nothing of how it is trained */
    float softcap;
    int32_t window_left, window_right; /* -1: open */
    bool is_global[MAX_LAYERS];        /* such a layer has no window */
} fit_model;

/* What the command line says of the model. It overrides the rest. */
typedef struct model_options {
    const char *config;
    option_value layers, heads, kv_heads, head_size;
    option_value hidden_size, intermediate_size, vocab_size, global_every;
    option_value window[2]; /* left and right */
    ak_dtype dtype;
    bool causal, bidirectional;
} model_options;

/* Starts from `options->config`, or from ModernBERT-large. */
bool model_create(fit_model *model, const model_options *options);

/* Reads a Hugging Face config.json, or the one in a folder. Sizes that it lacks are left 0. */
bool model_read_config(const char *path, fit_model *model);

/* Makes layer i global when i % period is `phase`, and none when `period` is 0. */
void model_set_global_layers(fit_model *model, int64_t period, int64_t phase);

bool model_layer_has_window(const fit_model *model, int64_t layer);
int64_t model_count_windowed_layers(const fit_model *model);

/* docs/validate.md has the formulas. */
typedef struct memory_estimate {
    double state_bytes; /* weights, gradients and the optimiser's moments */
    double activation_bytes;
    double logit_bytes;
} memory_estimate;

double model_count_parameters(const fit_model *model);
memory_estimate model_estimate(const fit_model *model, int64_t token_count, bool recomputes);
double estimate_total(memory_estimate estimate);

#endif
