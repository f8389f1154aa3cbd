/* The header of a GGUF file, and of the other parts of a split one. */
#ifndef HOST_MODEL_GGUF_H
#define HOST_MODEL_GGUF_H

#include <cjson/cJSON.h>

#include <stdbool.h>

typedef struct gguf_header {
    /* The metadata. The architecture's own keys have lost their prefix, and "vocab_size" and "tied"
     * are added from the tokenizer and the tensors. Long texts and lists are left out. */
    cJSON *metadata;
    double weight_bytes;
    bool is_cut_short;
} gguf_header;

/* Whether the file starts as one does, or is named as one. */
bool gguf_is_meant(const char *path);

/* `path` may be any part. Call cJSON_Delete on the metadata in any event. */
bool gguf_read(const char *path, gguf_header *header);

#endif
