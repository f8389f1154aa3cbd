/* The value_parsers that only commands need. Each names the type that `field` points to. */
#ifndef HOST_CLI_VALUES_H
#define HOST_CLI_VALUES_H

#include "fit/fit.h"
#include "operation/options.h"

bool parse_string(const char *value, void *field);      /* const char * */
bool parse_list(const char *value, void *field);        /* text, added to with commas */
bool parse_ratio(const char *value, void *field);       /* double, above 0 */
bool parse_slowdown(const char *value, void *field);    /* double, at least 1 */
bool parse_budget(const char *value, void *field);      /* double, in seconds */
bool parse_repeats(const char *value, void *field);     /* int */
bool parse_skips(const char *value, void *field);       /* unsigned, added to */
bool parse_cache_types(const char *value, void *field); /* unsigned, added to */
bool parse_shape(const char *value, void *field);       /* int64_t[4] */

typedef struct fit_options {
    model_options model;
    fit_settings settings;
    int32_t shape_heads, shape_head_size; /* of B,H,S,D; 0 when no shape had them */
    bool resume;
} fit_options;

bool parse_bytes(const char *value, void *field);      /* optional_bytes */
bool parse_microbatch(const char *value, void *field); /* fit_options, added to */

/* Gives `wanted` the H and D of the shapes, which --heads and --head-size must not contradict. */
bool take_shape_heads(const fit_options *options, model_options *wanted);

#endif
