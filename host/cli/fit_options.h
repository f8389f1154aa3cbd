/* The options that only `fit` takes, and their parsers, which are like those of values.h. */
#ifndef HOST_CLI_FIT_OPTIONS_H
#define HOST_CLI_FIT_OPTIONS_H

#include "fit/fit.h"

typedef struct fit_options {
    model_options model;
    fit_settings settings;
    int32_t shape_heads, shape_head_size; /* of B,H,S,D; 0 when no shape had them */
    bool resume;
} fit_options;

bool parse_bytes(const char *value, void *field);      /* optional_bytes */
bool parse_microbatch(const char *value, void *field); /* fit_options, added to */

/* Gives `model` the H and D of the shapes, which --heads and --head-size must not contradict. */
bool take_shape_heads(const fit_options *options, model_options *model);

#endif
