/* From a path and options to a checked model. */
#include "files/json_file.h"
#include "model/fields.h"
#include "model/gguf.h"
#include "support/system.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

/* Returns whether there is any. */
static bool take_sizes(const model_options *options, option_value *overrides)
{
    overrides[F_LAYERS] = options->layers;
    overrides[F_HEADS] = options->heads;
    overrides[F_KV_HEADS] = options->kv_heads;
    overrides[F_HEAD_SIZE] = options->head_size;
    overrides[F_VALUE_SIZE] =
        options->value_head_size.set ? options->value_head_size : options->head_size;
    overrides[F_HIDDEN] = options->hidden_size;
    overrides[F_MLP] = overrides[F_EXPERT_MLP] = options->intermediate_size;
    overrides[F_VOCAB] = options->vocab_size;
    bool changes = false;
    for (field which = F_LAYERS; which < FIELD_COUNT; which++) {
        changes |= overrides[which].set;
    }
    return changes;
}

static void apply_sight(const model_options *options, model *out)
{
    mixer windowed = {.window_left = -1, .window_right = -1};
    for (size_t index = 0; index < out->layer_count; index++) {
        windowed = mixer_has_window(&out->layers[index].is) ? out->layers[index].is : windowed;
    }
    bool had_none = !mixer_has_window(&windowed);
    if (options->window[0].set) {
        windowed.window_left = options->window[0].whole;
        windowed.window_right = options->window[1].whole;
    } else if (options->bidirectional && windowed.causal) {
        windowed.window_right = windowed.window_left;
    }
    bool moves = options->window[0].set || options->global_every.set || options->bidirectional;
    for (model_layer *layer = out->layers; layer < out->layers + out->layer_count; layer++) {
        mixer *is = &layer->is;
        if (is->type == MIXER_RECURRENT || is->cross) {
            continue;
        }
        int64_t period = options->global_every.whole;
        bool is_local = options->global_every.set ? period == 0 || layer->block % period != 0
                                                  : had_none || mixer_has_window(is);
        if (moves) {
            is->window_left = is_local ? windowed.window_left : -1;
            is->window_right = is_local ? windowed.window_right : -1;
        }
        is->causal = (is->causal || options->causal) && !options->bidirectional;
    }
}

static bool check_mixer(const mixer *is)
{
    if (is->type == MIXER_RECURRENT) {
        return is->state_elements > 0 || FAIL("its recurrent layers lack a sensible size");
    }
    bool is_latent = is->type == MIXER_LATENT;
    const struct {
        const char *what, *source;
        int32_t value, highest;
    } rules[] = {
        {"head count", "num_attention_heads or --heads", is->heads, MAX_HEADS},
        {"head size", "head_dim, hidden_size or --head-size", is->head_size, AK_MAX_HEAD_SIZE},
        {"value head size", "v_head_dim or --head-size", is->value_head_size, AK_MAX_HEAD_SIZE},
        {"expanded head size", "qk_nope_head_dim", is_latent ? is->expanded_head_size : 1,
         AK_MAX_HEAD_SIZE},
        {"expanded value size", "v_head_dim", is_latent ? is->expanded_value_size : 1,
         AK_MAX_HEAD_SIZE},
    };
    for (size_t index = 0; index < COUNT_OF(rules); index++) {
        if (rules[index].value == 0) {
            return FAIL("the model has no %s: it needs %s", rules[index].what, rules[index].source);
        }
        if (rules[index].value > rules[index].highest) {
            return FAIL("the model's %s is %d, but must be from 1 to %d", rules[index].what,
                        (int)rules[index].value, (int)rules[index].highest);
        }
    }
    return is->heads % is->kv_heads == 0 ||
           FAIL("the model's %d heads are not a multiple of its %d KV heads", (int)is->heads,
                (int)is->kv_heads);
}

static bool sort_into_kinds(model *out)
{
    for (model_layer *layer = out->layers; layer < out->layers + out->layer_count; layer++) {
        size_t index = 0;
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a softcap is never NaN or -0 */
        while (index < out->kind_count && memcmp(&out->kinds[index], layer, sizeof(mixer)) != 0) {
            index++;
        }
        if (index == MAX_KINDS) {
            return FAIL("the model has more than %d kinds of layer", MAX_KINDS);
        }
        if (!check_mixer(&layer->is)) {
            return false;
        }
        out->kind_count += index == out->kind_count;
        out->kinds[index].is = layer->is;
        out->kinds[index].count++;
        out->kinds[index].cache_count += !layer->shares_cache && !mixer_is_encoder(&layer->is);
        layer->kind = (uint8_t)index;
    }
    return out->kind_count > 0 || FAIL("the model has no layer that mixes tokens");
}

static bool build(fields *from, const cJSON *outer, const char *name, const model_options *options,
                  model *out)
{
    char blocks[MAX_LAYERS + 1];
    if (!fields_find(from, outer)) {
        return false;
    }
    bool changes = take_sizes(options, from->overrides) || options->window[0].set ||
                   options->global_every.set || options->causal || options->bidirectional;
    (void)snprintf(out->name, sizeof out->name, "%.80s%s", name,
                   changes && from->of != family_of_base(BASE_DECODER) ? " (changed)" : "");
    if (!read_blocks(from, blocks) || !read_layers(from, blocks, out)) {
        return false;
    }
    apply_sight(options, out);
    if (!sort_into_kinds(out)) {
        return false;
    }
    count_parameters(from, blocks, out);
    if (out->weight_bytes == 0) {
        out->weight_bytes = 2 * out->parameters;
        out->weights_from = "estimate";
    }
    return true;
}

static const char *text_at(const cJSON *object, const cJSON *outer, const char *name)
{
    const char *found = cJSON_GetStringValue(config_member(object, name));
    found = found && *found ? found : cJSON_GetStringValue(config_member(outer, name));
    return found && *found ? found : NULL;
}

static bool build_named(fields *from, const cJSON *outer, const char *key,
                        const model_options *options, model *out)
{
    const char *name = text_at(from->object, outer, key);
    if (!name) {
        return FAIL("it has no %s, so what its fields mean is not known" BY_HAND, key);
    }
    from->of = family_named(name, from->in_gguf);
    return from->of ? build(from, outer, name, options, out)
                    : FAIL("attnkit does not know the %s \"%.80s\"" BY_HAND, key, name);
}

static bool read_gguf(const char *path, const model_options *options, model *out)
{
    gguf_header header;
    bool read = gguf_read(path, &header);
    fields from = {.object = header.metadata, .in_gguf = true};
    out->weight_bytes = header.weight_bytes;
    out->weights_from = "gguf";
    out->is_cut_short = header.is_cut_short;
    read = read && build_named(&from, header.metadata, "general.architecture", options, out);
    cJSON_Delete(header.metadata);
    return read;
}

/* Of the weights that lie beside a config.json. 0 when there are none. */
static double weigh_files(const char *config)
{
    static const char *const names[] = {"model.safetensors.index.json", "model.safetensors",
                                        "pytorch_model.bin.index.json", "pytorch_model.bin"};
    const uint64_t pointer_bytes = 1024; /* Git LFS leaves less in place of a file */
    text folder = {0};
    bool is_in_place = strcmp(path_split(config, &folder), "config.json") == 0;
    double bytes = 0;
    for (size_t index = 0; index < COUNT_OF(names) && is_in_place && bytes == 0; index++) {
        text path = {0};
        uint64_t size_bytes = 0;
        text_add(&path, "%s/%s", text_string(&folder), names[index]);
        FILE *file = system_open_file(path.bytes, &size_bytes);
        if (file && glob_matches("*.json", names[index])) {
            cJSON *list = json_read_object(path.bytes);
            double total =
                cJSON_GetNumberValue(config_member(config_member(list, "metadata"), "total_size"));
            bytes = total > 0 && total < 0x1p53 ? total : 0;
            cJSON_Delete(list);
        } else if (file && size_bytes > pointer_bytes) {
            bytes = (double)size_bytes;
        }
        if (file) {
            (void)fclose(file);
        }
        text_free(&path);
    }
    text_free(&folder);
    return bytes;
}

static bool read_config(const char *path, const model_options *options, model *out)
{
    if (glob_matches("*.safetensors", path)) {
        return FAIL("it holds only weights; name the folder, or the config.json beside it");
    }
    cJSON *root = json_read_object(path);
    if (!root) {
        return false;
    }
    const cJSON *text_model = config_member(root, "text_config");
    fields from = {.object = cJSON_IsObject(text_model) ? text_model : root};
    const char *type = text_at(from.object, root, "dtype");
    type = type ? type : text_at(from.object, root, "torch_dtype");
    if (type && words_have("float16 float32", type)) {
        out->stored_dtype = strcmp(type, "float16") == 0 ? AK_F16 : AK_F32;
    }
    out->has_other_parts =
        config_member(root, "vision_config") || config_member(root, "audio_config");
    out->weight_bytes = weigh_files(path);
    out->weights_from = "files";
    bool read = build_named(&from, root, "model_type", options, out);
    cJSON_Delete(root);
    return read;
}

static void ignore_entry(void *user, const char *name)
{
    (void)user;
    (void)name;
}

static void find_file(const char *config, text *file)
{
    bool is_folder = system_list_directory(config, ignore_entry, NULL);
    text_add(file, "%s%s", config, is_folder ? "/config.json" : "");
}

bool model_is_read_from(const char *config, const char *path)
{
    text file = {0};
    find_file(config, &file);
    bool same = system_same_file(text_string(&file), path);
    text_free(&file);
    return same;
}

model *model_read(const model_options *options, model_base base)
{
    model *out = allocate(1, sizeof *out);
    bool read = !(options->causal && options->bidirectional) ||
                FAIL("--causal cannot go with --bidirectional");
    if (read && options->config) {
        text file = {0};
        find_file(options->config, &file);
        const char *path = text_string(&file);
        if (strcmp(path, options->config) != 0 && !system_same_file(path, path)) {
            read = FAIL(
                "%s is a directory without a config.json; of a GGUF model, name the file itself",
                options->config);
        } else {
            read = (gguf_is_meant(path) ? read_gguf : read_config)(path, options, out) ||
                   FAIL("%s: %s", path, failure_message());
        }
        text_free(&file);
    } else if (read) {
        fields from = {.of = family_of_base(base)};
        read = build(&from, NULL, from.of->types, options, out);
    }
    if (!read) {
        free(out);
        return NULL;
    }
    return out;
}
