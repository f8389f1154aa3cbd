/* Counts a model's matrices. Norms, biases and routers are too small to matter. */
#include "model/fields.h"

#include <math.h>
#include <string.h>

static double mixer_parameters(const fields *from, const mixer *is, double hidden)
{
    double heads = is->heads;
    if (is->type == MIXER_RECURRENT) {
        return hidden * (is->heads
                             ? 3 * heads * is->value_head_size + 2.0 * is->kv_heads * is->head_size
                             : 4 * hidden);
    }
    if (is->type == MIXER_ATTENTION) {
        double again = from->of->traits & PROJECTS_TWICE ? 3 * heads * is->head_size : 0;
        return hidden *
               ((heads + is->kv_heads) * ((double)is->head_size + is->value_head_size) + again);
    }
    double q_rank = (double)field_of(from, F_Q_RANK);
    double queries = heads * is->expanded_head_size;
    double unrotated = (double)is->expanded_head_size - is->head_size + is->value_head_size;
    return (q_rank > 0 ? q_rank * (hidden + queries) : hidden * queries) + hidden * is->head_size +
           heads * is->value_head_size * (unrotated + is->expanded_value_size) +
           heads * is->expanded_value_size * hidden;
}

typedef struct mlp_widths {
    double stored, active;
} mlp_widths;

static mlp_widths widths_of(const fields *from, const model *subject, int64_t layer, char block)
{
    unsigned traits = from->of->traits;
    bool mixes = block == BLOCK_GLOBAL || block == BLOCK_LOCAL;
    if ((traits & NO_MLP) || ((traits & OWN_MLP_LAYERS) && mixes)) {
        return (mlp_widths){0, 0};
    }
    int64_t plain = or_else(field_at(from, F_MLP, layer), 4 * subject->hidden_size);
    plain = field_of(from, F_SHRINKS_MLP) ? 2 * plain / 3 : plain;
    bool has_experts = mixes ? field_of(from, F_EXPERTS) > 0 &&
                                   layer >= field_of(from, F_DENSE_LAYERS) &&
                                   (layer + 1) % or_else(field_of(from, F_EXPERT_STEP), 1) == 0
                             : block == BLOCK_EXPERTS;
    double shared = (double)field_of(from, F_SHARED_MLP);
    if (!has_experts) {
        double width = (double)or_else(field_of(from, F_DENSE_MLP), plain);
        return (mlp_widths){width, width};
    }
    double each = (double)or_else(field_of(from, F_EXPERT_MLP), plain);
    if (traits & MLP_BESIDE_EXPERTS) {
        shared = (double)plain;
    } else if (shared == 0) {
        shared = each * (double)field_of(from, F_SHARED_EXPERTS);
    }
    return (mlp_widths){shared + each * (double)subject->expert_count,
                        shared + each * (double)subject->active_expert_count};
}

void count_parameters(const fields *from, const char *blocks, model *out)
{
    const mixer *first = &out->layers[0].is;
    const char *feed = cJSON_GetStringValue(config_member(from->object, "feed_forward_proj"));
    out->hidden_size = or_else(field_of(from, F_HIDDEN), (int64_t)first->heads * first->head_size);
    out->expert_count = or_else(field_of(from, F_EXPERTS), 1);
    out->active_expert_count = or_else(field_of(from, F_ACTIVE), 1);
    out->intermediate_size = or_else(out->expert_count > 1 ? field_of(from, F_EXPERT_MLP) : 0,
                                     or_else(field_of(from, F_MLP), 4 * out->hidden_size));
    out->vocab_size = field_of(from, F_VOCAB);
    out->tied_embeddings = field_of(from, F_TIED) != 0;
    out->gated_mlp = !(from->of->traits & PLAIN_MLP) || (feed && strncmp(feed, "gated", 5) == 0);

    double hidden = (double)out->hidden_size;
    double embedding = (double)or_else(field_of(from, F_EMBEDDING), out->hidden_size);
    out->parameters =
        (double)out->vocab_size * ((out->tied_embeddings ? 1 : 2) * embedding +
                                   (double)(out->block_count * field_of(from, F_LAYER_INPUT)));
    for (size_t index = 0; index < out->layer_count; index++) {
        out->parameters += mixer_parameters(from, &out->layers[index].is, hidden);
    }
    int64_t listed = (int64_t)strlen(blocks); /* a decoder's MLPs are as its encoder's */
    for (int64_t layer = 0; layer < out->block_count; layer++) {
        mlp_widths widths = widths_of(from, out, layer % listed, blocks[layer % listed]);
        out->parameters += (out->gated_mlp ? 3 : 2) * hidden * widths.stored;
        out->active_mlp_total += widths.active;
        out->active_mlp_widest = fmax(out->active_mlp_widest, widths.active);
    }
}
