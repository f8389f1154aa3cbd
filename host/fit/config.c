/* Hugging Face's config.json, under the names that its model families use. */
#include "files/json_file.h"
#include "fit/model.h"
#include "support/system.h"
#include "support/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct config_reader {
    const cJSON *root;
    const cJSON *text_model; /* the root, unless the model has other parts too */
    bool failed;
} config_reader;

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The last of that name, as in Python. A null counts as absent. */
static const cJSON *member(const cJSON *object, const char *name)
{
    const cJSON *found = NULL;
    for (const cJSON *item = object->child; item; item = item->next) {
        found = strcmp(item->string, name) == 0 ? item : found;
    }
    return cJSON_IsNull(found) ? NULL : found;
}

static const cJSON *find(const config_reader *reader, const char *const *names)
{
    const cJSON *found = NULL;
    for (const char *const *name = names; *name && !found; name++) {
        found = member(reader->text_model, *name);
    }
    for (const char *const *name = names; *name && !found; name++) {
        found = member(reader->root, *name);
    }
    return found;
}

static void refuse(config_reader *reader, const char *name, const cJSON *item, const char *wanted)
{
    char *printed = cJSON_PrintUnformatted(item);
    if (!reader->failed) {
        failure_set("%s has %.60s, but needs %s", name, printed ? printed : "a value", wanted);
    }
    reader->failed = true;
    cJSON_free(printed);
}

/* Digits in quotes count too. NaN when it is no number. */
static double number_of(const cJSON *item)
{
    const char *digits = cJSON_GetStringValue(item);
    if (digits && *digits && digits[strspn(digits, "0123456789")] == '\0') {
        return strtod(digits, NULL);
    }
    return cJSON_IsNumber(item) ? item->valuedouble : NAN;
}

/* 0 when absent. */
static int64_t read_whole(config_reader *reader, const char *const *names, double lowest)
{
    const cJSON *item = find(reader, names);
    double value = item ? number_of(item) : 0;
    if (item && !(value >= lowest && value <= AK_MAX_LENGTH && value == floor(value))) {
        refuse(reader, item->string, item,
               lowest > 0 ? "a whole number above 0" : "a whole number");
        return 0;
    }
    return (int64_t)value;
}

static int64_t read_size(config_reader *reader, const char *const *names)
{
    return read_whole(reader, names, 1);
}

static bool read_flag(config_reader *reader, const char *name, bool fallback)
{
    const cJSON *item = find(reader, NAMES(name));
    if (item && !cJSON_IsBool(item)) {
        refuse(reader, name, item, "true or false");
    }
    return item ? cJSON_IsTrue(item) : fallback;
}

/* Whether a string, or the first of a list of them, has any of the words in it, in any case. */
static bool mentions(const config_reader *reader, const char *const *names,
                     const char *const *words)
{
    const cJSON *item = find(reader, names);
    const char *value = cJSON_GetStringValue(cJSON_IsArray(item) ? item->child : item);
    char lower[256] = "";
    for (size_t at = 0; value && value[at] && at + 1 < sizeof lower; at++) {
        lower[at] = (char)tolower((unsigned char)value[at]);
    }
    for (const char *const *word = words; *word; word++) {
        if (strstr(lower, *word)) {
            return true;
        }
    }
    return false;
}

static bool family_is(const config_reader *reader, const char *const *words)
{
    return mentions(reader, NAMES("model_type"), words);
}

static void read_heads(config_reader *reader, fit_model *model)
{
    model->head_count =
        read_size(reader, NAMES("num_attention_heads", "n_head", "n_heads", "num_heads"));
    model->kv_head_count = read_size(
        reader, NAMES("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"));
    if (read_flag(reader, "multi_query", false) &&
        !read_flag(reader, "new_decoder_architecture", false)) {
        model->kv_head_count = 1;
    }
    model->head_size = read_size(reader, NAMES("head_dim", "kv_channels"));
    model->value_head_size = read_size(reader, NAMES("v_head_dim"));
    int64_t unrotated = read_size(reader, NAMES("qk_nope_head_dim"));
    if (unrotated > 0) {
        model->head_size = unrotated + read_whole(reader, NAMES("qk_rope_head_dim"), 0);
    }
    const cJSON *cap = find(reader, NAMES("attn_logit_softcapping"));
    if (cap && !(number_of(cap) >= 1e-6 && number_of(cap) <= 1e6)) {
        refuse(reader, cap->string, cap, "a number from 1e-6 to 1e6");
    } else if (cap) {
        model->softcap = (float)number_of(cap);
    }
}

static void read_sizes(config_reader *reader, fit_model *model)
{
    model->layer_count =
        read_size(reader, NAMES("num_hidden_layers", "n_layer", "n_layers", "num_layers"));
    model->hidden_size =
        read_size(reader, NAMES("hidden_size", "n_embd", "n_embed", "d_model", "dim"));
    model->intermediate_size =
        read_size(reader, NAMES("moe_intermediate_size", "intermediate_size", "n_inner",
                                "hidden_dim", "ffn_dim", "ffn_hidden_size"));
    model->vocab_size = read_whole(reader, NAMES("vocab_size", "padded_vocab_size"), 0);
    model->expert_count =
        read_whole(reader, NAMES("num_local_experts", "num_experts", "n_routed_experts"), 0);
    model->active_expert_count = read_whole(reader, NAMES("num_experts_per_tok"), 0);
    model->tied_embeddings = read_flag(reader, "tie_word_embeddings", true);
    model->gated_mlp =
        family_is(reader, NAMES("modernbert", "gemma", "llama", "mistral", "mixtral", "qwen",
                                "phi3", "deepseek")) ||
        mentions(reader, NAMES("hidden_act", "hidden_activation", "activation_function"),
                 NAMES("silu", "swish", "glu"));
    const char *const *type_names = NAMES("dtype", "torch_dtype");
    bool is_f16 = mentions(reader, type_names, NAMES("float16")) &&
                  !mentions(reader, type_names, NAMES("bfloat16"));
    model->dtype = is_f16 ? AK_F16 : AK_BF16;
    model->stored_as_f32 = mentions(reader, type_names, NAMES("float32"));
}

/* The file has no one field for this. Encoders are the short list. */
static bool read_causal(config_reader *reader)
{
    bool decodes = read_flag(reader, "is_decoder", false) ||
                   mentions(reader, NAMES("architectures"), NAMES("causallm", "lmhead"));
    bool encodes =
        mentions(reader, NAMES("architectures"), NAMES("maskedlm")) ||
        family_is(reader, NAMES("bert", "electra", "mpnet", "vit", "dino", "wav2vec", "esm"));
    return read_flag(reader, "is_causal", decodes || !encodes) &&
           !read_flag(reader, "use_bidirectional_attention", false);
}

static void read_layer_types(config_reader *reader, const cJSON *types, fit_model *model)
{
    int count = cJSON_IsArray(types) ? cJSON_GetArraySize(types) : 0;
    if (count == 0 || count < model->layer_count) {
        refuse(reader, "layer_types", types, "a list with an entry for each layer");
        return;
    }
    for (int layer = 0; layer < MAX_LAYERS; layer++) {
        const cJSON *item = cJSON_GetArrayItem(types, layer % count);
        const char *type = cJSON_IsString(item) ? item->valuestring : "";
        model->is_global[layer] = strcmp(type, "full_attention") == 0;
        if (!model->is_global[layer] && strcmp(type, "sliding_attention") != 0) {
            refuse(reader, "layer_types", item, "full_attention or sliding_attention");
        }
    }
}

static void read_global_layers(config_reader *reader, fit_model *model)
{
    const cJSON *types = find(reader, NAMES("layer_types"));
    if (types) {
        read_layer_types(reader, types, model);
        return;
    }
    int64_t first_of = read_whole(reader, NAMES("global_attn_every_n_layers"), 0);
    int64_t last_of = read_size(reader, NAMES("sliding_window_pattern"));
    if (last_of == 0 && family_is(reader, NAMES("gemma2", "gemma3"))) {
        last_of = family_is(reader, NAMES("gemma2")) ? 2 : 6;
    }
    model_set_global_layers(model, first_of ? first_of : last_of, first_of ? 0 : last_of - 1);
    int64_t leading =
        model->window_left < 0 ? 0 : read_whole(reader, NAMES("max_window_layers"), 0);
    for (int64_t layer = 0; layer < leading && layer < MAX_LAYERS; layer++) {
        model->is_global[layer] = true;
    }
}

/* local_attention is the whole width around a query; sliding_window counts the query itself. */
static void read_window(config_reader *reader, fit_model *model)
{
    int64_t around = read_whole(reader, NAMES("local_attention"), -1);
    int64_t sliding = read_whole(reader, NAMES("sliding_window"), -1);
    model->window_left = -1;
    if (around > 0) {
        model->window_left = (int32_t)(around / 2);
    } else if (sliding > 0 && read_flag(reader, "use_sliding_window", true)) {
        model->window_left = (int32_t)(sliding - 1);
    }
    model->window_right = model->causal ? -1 : model->window_left;
    read_global_layers(reader, model);
}

static bool read_model(const cJSON *root, fit_model *model)
{
    const cJSON *text_model = member(root, "text_config");
    config_reader reader = {root, text_model && cJSON_IsObject(text_model) ? text_model : root,
                            false};
    if (read_flag(&reader, "is_encoder_decoder", false)) {
        return FAIL("an encoder-decoder model is unsupported; describe one of its stacks with "
                    "--layers, --heads and the other options");
    }
    const char *family = cJSON_GetStringValue(find(&reader, NAMES("model_type")));
    *model = (fit_model){.causal = read_causal(&reader)};
    (void)snprintf(model->name, sizeof model->name, "%.80s", family ? family : "model");
    read_sizes(&reader, model);
    read_heads(&reader, model);
    read_window(&reader, model);
    return !reader.failed;
}

bool model_read_config(const char *path, fit_model *model)
{
    text inside = {0};
    text_add(&inside, "%s/config.json", path);
    bool is_folder = system_same_file(text_string(&inside), text_string(&inside));
    const char *file = is_folder ? text_string(&inside) : path;
    cJSON *root = json_read_object(file);
    bool read = (root && read_model(root, model)) || FAIL("%s: %s", file, failure_message());
    cJSON_Delete(root);
    text_free(&inside);
    return read;
}
