/* For an operation's `complete`: tensors whose shapes follow from other tensors'. */
#ifndef HOST_OPERATION_SHAPES_H
#define HOST_OPERATION_SHAPES_H

#include "operation/problem.h"

/* An absent tensor is accepted. `axes` is for the message, such as "(N, V)". */
bool problem_expect_rank(const problem *subject, int slot, int rank, const char *axes);
bool problem_expect_like(const problem *subject, int slot, const array *model);

/* Defines an output with the type and layout of `model`, unless it is defined. */
void problem_define_like(problem *subject, int slot, const array *model);

#endif
