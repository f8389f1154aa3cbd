#include "fit/model.h"

#include "support/failure.h"

#include <stdlib.h>

/* f32 weights, gradients, and Adam's two moments. */
static const double state_bytes_per_parameter = 16;

bool fit_model_create(fit_model *trained, const model_options *options)
{
    model *read = model_read(options, BASE_MODERNBERT_LARGE);
    if (!read) {
        return false;
    }
    ak_dtype usual = read->stored_dtype == AK_F16 ? AK_F16 : AK_BF16;
    trained->is = *read;
    trained->dtype = options->dtype ? options->dtype : usual;
    trained->stored_as_f32 = read->stored_dtype == AK_F32 && !options->dtype;
    free(read);
    return fit_model_summary(trained).heads > 0 ||
           FAIL("%s: all its layers are recurrent, and fit measures attention", options->config);
}

mixer mixer_as_trained(const mixer *is)
{
    mixer trained = *is;
    if (is->type == MIXER_LATENT) {
        trained.kv_heads = is->heads;
        trained.head_size = is->expanded_head_size;
        trained.value_head_size = is->expanded_value_size;
    }
    return trained;
}

mixer fit_model_summary(const fit_model *trained)
{
    mixer summary = {0};
    for (size_t index = 0; index < trained->is.kind_count; index++) {
        const mixer *is = &trained->is.kinds[index].is;
        if (summary.heads == 0 && is->type != MIXER_RECURRENT) {
            summary = mixer_as_trained(is);
        } else if (summary.heads > 0 && !mixer_has_window(&summary)) {
            summary.window_left = is->window_left;
            summary.window_right = is->window_right;
        }
    }
    return summary;
}

bool fit_model_is_uniform(const fit_model *trained)
{
    mixer summary = fit_model_summary(trained);
    bool same = (int64_t)trained->is.layer_count == trained->is.block_count;
    for (size_t index = 0; index < trained->is.kind_count; index++) {
        mixer is = mixer_as_trained(&trained->is.kinds[index].is);
        same &= is.type == summary.type && is.heads == summary.heads &&
                is.kv_heads == summary.kv_heads && is.head_size == summary.head_size &&
                is.value_head_size == summary.value_head_size && is.chunk == 0 &&
                (!mixer_has_window(&is) || is.window_left == summary.window_left);
    }
    return same;
}

memory_estimate model_estimate(const fit_model *trained, int64_t token_count, bool recomputes)
{
    const model *is = &trained->is;
    double element = (double)element_bytes(trained->dtype, 1);
    double layers = (double)is->block_count;
    double hidden = (double)is->hidden_size;
    double mlp_tensors = is->gated_mlp ? 4 : 2;
    double kept = recomputes ? (layers + 4) * hidden + mlp_tensors * is->active_mlp_widest
                             : layers * 4 * hidden + mlp_tensors * is->active_mlp_total;
    return (memory_estimate){.state_bytes = state_bytes_per_parameter * is->parameters,
                             .activation_bytes = (double)token_count * kept * element,
                             .logit_bytes = (double)token_count * (double)is->vocab_size *
                                            (element + sizeof(float))};
}

double estimate_total(memory_estimate estimate)
{
    return estimate.state_bytes + estimate.activation_bytes + estimate.logit_bytes;
}
