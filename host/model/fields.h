/* The facts that a model's file states, whatever it calls them, and the families that say what
 * they mean and what an absent one is. */
#ifndef HOST_MODEL_FIELDS_H
#define HOST_MODEL_FIELDS_H

#include "model/model.h"
#include "support/text.h"

#include <cjson/cJSON.h>

/* 0 stands for "none", or for "follows from the others". */
/* clang-format off */
typedef enum field {
    F_LAYERS, F_HIDDEN, F_HEADS, F_KV_HEADS, F_HEAD_SIZE, F_MLP, F_VOCAB, F_CONTEXT, F_TIED,
    F_VALUE_SIZE, F_SOFTCAP, F_ALIBI, F_MULTI_QUERY, F_NEW_DECODER,
    F_WINDOW, F_WINDOW_BEFORE, F_USE_WINDOW, F_CHUNK, F_PERIOD, F_LEADING, F_IS_LOCAL,
    F_GLOBAL_HEAD_SIZE, F_GLOBAL_KV_HEADS, F_K_IS_V, F_SHARED_CACHES,
    F_LOCAL_HEADS, F_LOCAL_KV_HEADS, F_LOCAL_HEAD_SIZE, F_LOCAL_VALUE_SIZE, F_GLOBAL_SINKS,
    F_KV_RANK, F_Q_RANK, F_ROTATED, F_UNROTATED, F_EXPANDED_KEY, F_EXPANDED_VALUE,
    F_STATE_HEADS, F_STATE_GROUPS, F_STATE_ROWS, F_STATE_COLUMNS, F_INNER, F_EXPAND, F_CONVOLUTION,
    F_IS_DECODER, F_CAUSAL, F_BIDIRECTIONAL, F_ADDS_CROSS, F_DECODER_LAYERS, F_DECODER_HEADS,
    F_SOURCE, F_IMAGE, F_PATCH, F_DRAFT_LAYERS,
    F_EXPERTS, F_ACTIVE, F_EXPERT_MLP, F_SHARED_MLP, F_SHARED_EXPERTS, F_DENSE_MLP, F_DENSE_LAYERS,
    F_EXPERT_STEP, F_LAYER_INPUT, F_EMBEDDING, F_SHRINKS_MLP,
    FIELD_COUNT
} field;
/* clang-format on */

/* Which layers are local, unless the file lists them. */
typedef enum layer_pattern {
    NONE_LOCAL,
    ALL_LOCAL,
    LAST_IS_GLOBAL,          /* of each period */
    FIRST_IS_GLOBAL,         /* likewise */
    LAST_AND_LAYER_0_GLOBAL, /* the last of each period, and the first of all */
    LEADING_ARE_GLOBAL,      /* F_LEADING of them */
    ONLY_AS_LISTED,          /* a file that has local layers must list them */
    BOTH_IN_EACH             /* attention and a recurrence side by side */
} layer_pattern;

enum {
    /* What a local layer is, if not windowed. */
    CHUNKED = 1 << 0,
    RECURRENT = 1 << 1,
    CONVOLVES = 1 << 2, /* its recurrence is only a short convolution */

    LATENT = 1 << 3,
    ENCODER = 1 << 4,
    ENCODER_DECODER = 1 << 5,
    SINKS = 1 << 6,            /* in local layers; F_GLOBAL_SINKS speaks for the others */
    SWITCHED_WINDOW = 1 << 7,  /* F_USE_WINDOW turns it on */
    DOUBLES_LOCAL_KV = 1 << 8, /* local layers have twice the KV heads */
    ENDS_GLOBAL = 1 << 9,      /* whatever the pattern or the list says */
    POSITION_BIAS = 1 << 10,
    CLASS_TOKEN = 1 << 11,        /* before an image's patches */
    WINDOW_OMITS_QUERY = 1 << 12, /* in a GGUF file, and in F_WINDOW_BEFORE */

    /* For counting parameters. */
    PLAIN_MLP = 1 << 13,      /* two matrices, not three */
    OWN_MLP_LAYERS = 1 << 14, /* a layer has a mixer or an MLP, never both */
    MLP_BESIDE_EXPERTS = 1 << 15,
    NO_MLP = 1 << 16,
    PROJECTS_TWICE = 1 << 17 /* global tokens have their own Q, K and V */
};

typedef struct family {
    const char *types;         /* its values of model_type, with spaces between */
    const char *architectures; /* likewise of a GGUF's general.architecture */
    layer_pattern pattern;
    unsigned traits;
    int32_t defaults[FIELD_COUNT]; /* those of its class in transformers */
} family;

/* NULL when there is none. */
const family *family_named(const char *name, bool in_gguf);
const family *family_of_base(model_base base);

typedef struct fields {
    const family *of;
    const cJSON *object; /* a config, or a GGUF's metadata without the architecture's prefix */
    bool in_gguf;
    const cJSON *items[FIELD_COUNT];
    option_value overrides[FIELD_COUNT];
} fields;

/* Finds and checks the items, given the members above them. `outer` holds `object`, or is it. */
bool fields_find(fields *from, const cJSON *outer);

/* Of one layer, or with a negative `layer` the largest. */
double field_real(const fields *from, field which, int64_t layer);
int64_t field_at(const fields *from, field which, int64_t layer);
int64_t field_of(const fields *from, field which);
bool field_is_list(const fields *from, field which);

/* The last member of that name, as in Python. NULL when it is absent or null. */
const cJSON *config_member(const cJSON *object, const char *name);

static inline int64_t or_else(int64_t value, int64_t fallback)
{
    return value ? value : fallback;
}

/* What a layer holds, as the letters of Nemotron's patterns. */
typedef enum block_type {
    BLOCK_GLOBAL = '*',
    BLOCK_LOCAL = 'M',
    BLOCK_MLP = '-',
    BLOCK_EXPERTS = 'E'
} block_type;

/* A block_type for each layer, and a 0. */
bool read_blocks(const fields *from, char blocks[MAX_LAYERS + 1]);

/* Fills the model's layers, but not their kinds. */
bool read_layers(const fields *from, const char *blocks, model *out);

/* Fills the sizes outside attention, once the layers are there. */
void count_parameters(const fields *from, const char *blocks, model *out);

/* How a refusal ends. */
#define BY_HAND                                                                         \
    "; leave the file out, and describe the model with --layers, --heads, --kv-heads, " \
    "--head-size, --window, --global-every and --causal or --bidirectional"

#endif
