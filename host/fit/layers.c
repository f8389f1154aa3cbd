/* Which of a model's layers have a window. */
#include "fit/model.h"

void model_set_global_layers(fit_model *model, int64_t period, int64_t phase)
{
    for (int64_t layer = 0; layer < MAX_LAYERS; layer++) {
        model->is_global[layer] = period > 0 && layer % period == phase;
    }
}

bool model_layer_has_window(const fit_model *model, int64_t layer)
{
    return !model->is_global[layer] && (model->window_left >= 0 || model->window_right >= 0);
}

int64_t model_count_windowed_layers(const fit_model *model)
{
    int64_t count = 0;
    for (int64_t layer = 0; layer < model->layer_count && layer < MAX_LAYERS; layer++) {
        count += model_layer_has_window(model, layer);
    }
    return count;
}
