/* A user's tensors as a problem, and its outputs as a file. */
#ifndef HOST_FILES_PROBLEM_FILE_H
#define HOST_FILES_PROBLEM_FILE_H

#include "operation/problem.h"

/* Reads and completes a problem whose operation and options are set. Messages name the file. */
bool problem_read(const char *path, problem *subject);

/* Writes `outputs`, by slot, in the problem's layout. */
bool problem_write_outputs(const char *path, const problem *subject, const array *outputs);

#endif
