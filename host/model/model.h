/* A model as attention sees it, from a config.json, a GGUF file or the command line. */
#ifndef HOST_MODEL_MODEL_H
#define HOST_MODEL_MODEL_H

#include "operation/options.h"

enum {
    MAX_LAYERS = 512,
    MAX_MIXERS = 3 * MAX_LAYERS, /* an encoder's, and a decoder's with its cross-attention */
    MAX_KINDS = 16,
    MAX_HEADS = 1024
};

typedef enum mixer_type {
    MIXER_ATTENTION,
    MIXER_LATENT,
    MIXER_RECURRENT
} mixer_type;

/* The part of a layer that mixes tokens. It has no padding, so that memcmp compares two. */
typedef struct mixer {
    int64_t state_elements; /* of a recurrent one, with its convolution's */
    mixer_type type;
    /* A latent one is in its absorbed form. A recurrent one has value heads, key heads, and its
     * state's rows and columns. */
    int32_t heads, kv_heads, head_size, value_head_size;
    int32_t expanded_head_size, expanded_value_size; /* of a latent one */
    int32_t window_left, window_right;               /* -1: open */
    int32_t chunk;                                   /* a query sees only its own; 0: none */
    int32_t source_length; /* the keys of an encoder or of cross-attention, when they are fixed */
    float softcap;
    bool causal, cross, sinks, alibi;
    uint32_t has_bias; /* a term for each head, query and key */
} mixer;

typedef struct layer_kind {
    mixer is;
    int64_t count;
    int64_t cache_count; /* fewer when layers read another's cache; 0 in an encoder */
} layer_kind;

typedef struct model_layer {
    mixer is;
    int16_t block; /* its place in the stack, which several mixers may share */
    uint8_t kind;
    bool shares_cache;
} model_layer;

typedef struct model {
    char name[96];
    int64_t block_count, context; /* the context is 0 when the model states none */
    model_layer layers[MAX_MIXERS];
    size_t layer_count;
    layer_kind kinds[MAX_KINDS];
    size_t kind_count;

    int64_t hidden_size, intermediate_size, vocab_size, expert_count, active_expert_count;
    double parameters;
    double active_mlp_total, active_mlp_widest; /* the widths that one token passes through */
    bool gated_mlp, tied_embeddings;
    bool has_other_parts;  /* such as a vision tower, which is not read */
    ak_dtype stored_dtype; /* 0 when the file does not say */

    double weight_bytes;
    const char *weights_from; /* "gguf", "files", "option" or "estimate" */
    bool is_cut_short;        /* a GGUF file ends before its tensors do */
} model;

/* What the command line says of the model. It overrides the file. */
typedef struct model_options {
    const char *config;
    option_value layers, heads, kv_heads, head_size, value_head_size;
    option_value hidden_size, intermediate_size, vocab_size, global_every;
    option_value window[2]; /* left and right */
    ak_dtype dtype;
    bool causal, bidirectional;
} model_options;

/* What the options describe when there is no file. */
typedef enum model_base {
    BASE_DECODER,
    BASE_MODERNBERT_LARGE
} model_base;

/* For free. NULL on failure, with a message that names the file. */
model *model_read(const model_options *options, model_base base);

/* Whether `path` is the file that model_read would read for `config`. */
bool model_is_read_from(const char *config, const char *path);

bool mixer_has_window(const mixer *is);
bool mixer_is_encoder(const mixer *is);

/* The most keys that a query sees, itself included. 0: all. */
int64_t mixer_window(const mixer *is);

/* "attention", "latent" or "recurrent". */
const char *mixer_type_name(const mixer *is);

/* Whether the type's blocks divide every cached head. */
bool model_takes_cache_type(const model *subject, ak_dtype dtype);

/* Of one sequence: its keys and values, and its recurrent state in f32. */
double model_cache_bytes(const model *subject, ak_dtype dtype, int64_t context);
double model_state_bytes(const model *subject);

/* The longest context, up to `most`, whose cache and state take no more than `room_bytes`. */
int64_t model_longest_context(const model *subject, ak_dtype dtype, double room_bytes,
                              int64_t most);

#endif
