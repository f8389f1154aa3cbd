/* The names that people give their tensors. */
#ifndef HOST_FILES_NAMES_H
#define HOST_FILES_NAMES_H

#include "operation/problem.h"

/* The slot that `name` stands for, or -1. Case does not matter, nor does a prefix that ends in '.'
 * or '/'. Where an input and an output share a name, `prefer_output` decides. */
int slot_for_name(const operation *kind, const char *name, bool prefer_output);

#endif
