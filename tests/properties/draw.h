/* Random cases for each operation.
 *
 * What is compiled into a kernel comes from the `program` dice, and the rest from the `call` dice,
 * so that one compilation serves many calls. */
#ifndef TESTS_PROPERTIES_DRAW_H
#define TESTS_PROPERTIES_DRAW_H

#include "cases/case.h"
#include "support/dice.h"

enum {
    MAX_SEQUENCES = 6
};

/* Starts zeroed, and must not be moved: the row points to the rest. */
typedef struct drawn_case {
    test_case row;
    int32_t q_lens[MAX_SEQUENCES], kv_lens[MAX_SEQUENCES];
    char mask_axes[AK_MAX_RANK + 1];
} drawn_case;

typedef void case_drawer(dice *program, dice *call, drawn_case *drawn);

case_drawer draw_attention, draw_attention_backward, draw_kv_append, draw_linear_attention;
case_drawer draw_softmax, draw_softmax_backward, draw_matmul, draw_cross_entropy, draw_sample;
case_drawer draw_delta_rule;

/* Shared by those. */
ak_dtype draw_float_dtype(dice *source);
ak_dtype draw_mask_dtype(dice *source);
option_value draw_scale(dice *source, bool is_positive);

/* From 1 to `most`, and now and then 0. */
int64_t draw_length(dice *source, int64_t most);

/* The axes of a mask of at most that rank, and its contents. */
void draw_mask(dice *source, int most_rank, drawn_case *drawn);

#endif
