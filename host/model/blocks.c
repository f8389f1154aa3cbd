/* Which of a model's layers are global, which local, and which mix no tokens. */
#include "model/fields.h"
#include "support/failure.h"

#include <inttypes.h>
#include <string.h>

/* 0 when the family has no such layer. */
static char block_named(const family *of, const char *name)
{
    const char *local = of->traits & RECURRENT ? "linear_attention mamba conv"
                        : of->traits & CHUNKED ? "chunked_attention"
                                               : "sliding_attention";
    if (words_have("full_attention attention", name)) {
        return BLOCK_GLOBAL;
    }
    if ((of->traits & OWN_MLP_LAYERS) && words_have("mlp moe", name)) {
        return strcmp(name, "mlp") == 0 ? BLOCK_MLP : BLOCK_EXPERTS;
    }
    return of->pattern != NONE_LOCAL && words_have(local, name) ? BLOCK_LOCAL : 0;
}

static bool read_list(const family *of, const cJSON *list, int64_t count, char *blocks)
{
    int listed = cJSON_IsArray(list) ? cJSON_GetArraySize(list) : 0;
    if (listed == 0 || listed < count) {
        return FAIL("%s needs a list with an entry for each layer", list->string);
    }
    const cJSON *item = list->child;
    for (int64_t layer = 0; layer < count; layer++, item = item->next) {
        const char *name = cJSON_IsString(item) ? item->valuestring : "";
        blocks[layer] = block_named(of, name);
        if (!blocks[layer]) {
            return FAIL("layer %" PRId64 " is \"%.60s\", which attnkit does not know in this "
                        "family" BY_HAND,
                        layer, name);
        }
    }
    return true;
}

static bool read_letters(const char *letters, int64_t count, char *blocks)
{
    size_t known = strspn(letters, "*M-E");
    if (letters[known]) {
        return FAIL("layer %zu of hybrid_override_pattern is \"%c\", which attnkit does not "
                    "know" BY_HAND,
                    known, letters[known]);
    }
    if ((int64_t)known < count) {
        return FAIL("hybrid_override_pattern needs a letter for each layer");
    }
    memcpy(blocks, letters, (size_t)count);
    return true;
}

static bool has_local_layers(const fields *from)
{
    unsigned traits = from->of->traits;
    if (traits & (RECURRENT | CHUNKED)) {
        return (traits & RECURRENT) || field_of(from, F_CHUNK) > 0;
    }
    return field_of(from, F_WINDOW) > 0 &&
           (!(traits & SWITCHED_WINDOW) || from->in_gguf || field_of(from, F_USE_WINDOW));
}

static bool is_local_by_pattern(const fields *from, int64_t layer)
{
    int64_t period = field_is_list(from, F_PERIOD) ? 0 : field_of(from, F_PERIOD);
    bool is_last = period > 0 && (layer + 1) % period == 0;
    switch (from->of->pattern) {
    case LAST_IS_GLOBAL:
        return !is_last;
    case FIRST_IS_GLOBAL:
        return period == 0 || layer % period != 0;
    case LAST_AND_LAYER_0_GLOBAL:
        return !is_last && layer > 0;
    case LEADING_ARE_GLOBAL:
        return layer >= field_of(from, F_LEADING);
    default:
        return from->of->pattern != NONE_LOCAL;
    }
}

static bool list_has(const cJSON *list, int64_t number)
{
    const cJSON *item = list->child;
    while (item && cJSON_GetNumberValue(item) != (double)number) {
        item = item->next;
    }
    return item != NULL;
}

/* 0 when the file should have said. */
static char unlisted_block(const fields *from, int64_t layer)
{
    const family *of = from->of;
    const cJSON *global = config_member(from->object, "full_attn_idxs");
    if (of->pattern == NONE_LOCAL || !has_local_layers(from)) {
        return BLOCK_GLOBAL;
    }
    if (from->in_gguf && (of->traits & RECURRENT) && field_is_list(from, F_KV_HEADS)) {
        if ((of->traits & OWN_MLP_LAYERS) && field_at(from, F_MLP, layer) > 0) {
            return field_of(from, F_EXPERTS) > 0 ? BLOCK_EXPERTS : BLOCK_MLP;
        }
        return field_at(from, F_KV_HEADS, layer) > 0 ? BLOCK_GLOBAL : BLOCK_LOCAL;
    }
    if (of->traits & CONVOLVES) {
        return !global || list_has(global, layer) ? BLOCK_GLOBAL : BLOCK_LOCAL;
    }
    if (of->pattern == ONLY_AS_LISTED) {
        return 0;
    }
    bool is_local = field_is_list(from, F_IS_LOCAL) ? field_at(from, F_IS_LOCAL, layer) > 0
                                                    : is_local_by_pattern(from, layer);
    return is_local ? BLOCK_LOCAL : BLOCK_GLOBAL;
}

bool read_blocks(const fields *from, char blocks[MAX_LAYERS + 1])
{
    const family *of = from->of;
    const cJSON *list = config_member(from->object, "layer_types");
    list = list ? list : config_member(from->object, "layers_block_type");
    list = of->pattern == BOTH_IN_EACH ? NULL : list;
    const char *letters =
        of->traits & OWN_MLP_LAYERS
            ? cJSON_GetStringValue(config_member(from->object, "hybrid_override_pattern"))
            : NULL;
    /* With --layers, a list is read whole, and then cut or repeated. */
    int64_t count = from->overrides[F_LAYERS].set && list
                        ? cJSON_GetArraySize(list)
                        : field_of(from, F_LAYERS) - field_of(from, F_DRAFT_LAYERS);
    if ((of->traits & OWN_MLP_LAYERS) && (list || letters)) {
        count = list ? cJSON_GetArraySize(list) : (int64_t)strlen(letters);
    }
    if (count < 1 || count > MAX_LAYERS) {
        return FAIL("the model's layer count is %" PRId64 ", but num_hidden_layers or --layers "
                    "must give from 1 to %d",
                    count, MAX_LAYERS);
    }
    memset(blocks, 0, MAX_LAYERS + 1);
    if ((list && !read_list(of, list, count, blocks)) ||
        (!list && letters && !read_letters(letters, count, blocks))) {
        return false;
    }
    for (int64_t layer = 0; layer < count; layer++) {
        if (!blocks[layer]) {
            blocks[layer] = unlisted_block(from, layer);
        }
        if (!blocks[layer]) {
            return FAIL("this family needs layer_types, to say which layer is which" BY_HAND);
        }
        bool ends = (of->traits & ENDS_GLOBAL) && layer == count - 1;
        if (ends || (blocks[layer] == BLOCK_LOCAL && !has_local_layers(from))) {
            blocks[layer] = BLOCK_GLOBAL;
        }
    }
    int64_t wanted = from->overrides[F_LAYERS].whole;
    for (int64_t layer = count; layer < wanted && layer < MAX_LAYERS; layer++) {
        blocks[layer] = blocks[layer % count];
    }
    if (from->overrides[F_LAYERS].set && wanted <= MAX_LAYERS) {
        blocks[wanted] = '\0';
    }
    return wanted <= MAX_LAYERS ||
           FAIL("--layers is %" PRId64 ", but must be from 1 to %d", wanted, MAX_LAYERS);
}
