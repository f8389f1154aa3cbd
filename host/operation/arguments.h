/* A problem's options, as the command line spells them. */
#ifndef HOST_OPERATION_ARGUMENTS_H
#define HOST_OPERATION_ARGUMENTS_H

#include "operation/problem.h"
#include "support/text.h"

const char *layout_name(axis_layout layout);

/* Adds each option that `after` sets and that differs in `before`, with spaces between. No word
 * needs quoting. */
void options_add_arguments(text *out, const problem_options *before, const problem_options *after);

/* Adds the name of each option that only `before` sets. */
void options_add_dropped(text *out, const problem_options *before, const problem_options *after);

#endif
