/* The attention calls that a model makes, as cases. */
#ifndef HOST_MODEL_CALLS_H
#define HOST_MODEL_CALLS_H

#include "model/model.h"
#include "suite/selection.h"

typedef enum call_phase {
    PHASE_ENCODER, /* a whole input at once, with no cache */
    PHASE_PROMPT,
    PHASE_REPLY, /* a few tokens after a long cache */
    PHASE_GENERATION,
    PHASE_COUNT
} call_phase;

typedef struct call_settings {
    ak_dtype dtype;       /* of the queries */
    unsigned cache_types; /* TYPE_BIT of each. 0: `dtype`, and q8_0 and q4_0 where they can be */
    int64_t context;      /* 0: the model's */
    bool is_reduced;      /* shallow enough for a software device */
    bool shrinks_on_software; /* the cases have smaller sizes for one, under the same names */
    bool only_timed;          /* without the cases that are made to expose mistakes */
} call_settings;

/* What one kind of layer does at one point. Several uses may have the same case. */
typedef struct call_use {
    call_phase phase;
    ak_dtype cache_type;
    int64_t depth;       /* the tokens so far, the call's own included; 0: it is only a check */
    int64_t layer_count; /* that make the call */
    size_t call;
} call_use;

typedef struct model_call {
    test_case row;
    char name[80];
} model_call;

typedef struct model_calls {
    model_call *items;
    size_t count;
    call_use *uses;
    size_t use_count;
} model_calls;

/* "encoder", "prompt", "reply" or "generation". */
const char *call_phase_name(call_phase phase);

/* Fails on a cache type that the model cannot have. Call model_calls_free in any event. */
bool model_calls_create(model_calls *calls, const model *subject, const call_settings *settings);
void model_calls_free(model_calls *calls);

/* Gives a call its causality as a mask instead, as an engine does for a kernel whose causal flag
 * means something else. False when that would not be the same call. */
bool call_use_mask(test_case *row);

/* Points into the calls, and without a filter is in their order. */
void model_calls_select(const model_calls *calls, const char *filter, selection *chosen);

#endif
