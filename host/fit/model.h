/* The transformer that `fit` asks about, and the estimate of what lies outside its attention. */
#ifndef HOST_FIT_MODEL_H
#define HOST_FIT_MODEL_H

#include "model/model.h"

typedef struct fit_model {
    model is;
    ak_dtype dtype;
    bool stored_as_f32; /* by its config.json, which says nothing of how it is trained */
} fit_model;

/* Starts from `options->config`, or from ModernBERT-large. */
bool fit_model_create(fit_model *trained, const model_options *options);

/* A latent layer is trained in its expanded form. */
mixer mixer_as_trained(const mixer *is);

/* The first that is attention, as it is trained, with the window of the first that has one. */
mixer fit_model_summary(const fit_model *trained);

/* Whether that summary, and which layers have the window, is all that there is to say. */
bool fit_model_is_uniform(const fit_model *trained);

/* docs/validate.md has the formulas. */
typedef struct memory_estimate {
    double state_bytes; /* weights, gradients and the optimiser's moments */
    double activation_bytes;
    double logit_bytes;
} memory_estimate;

memory_estimate model_estimate(const fit_model *trained, int64_t token_count, bool recomputes);
double estimate_total(memory_estimate estimate);

#endif
