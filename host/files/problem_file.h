/* A user's tensors as a problem, and a problem's tensors as a file. */
#ifndef HOST_FILES_PROBLEM_FILE_H
#define HOST_FILES_PROBLEM_FILE_H

#include "files/tensor_set.h"

/* Completes a problem whose options are set, around the set's inputs. It borrows their storage, so
 * it is never given to problem_free. Messages name the files, and any layout that would fit. */
bool problem_assemble(const tensor_set *set, problem *subject);

/* Adds lines about the tensors passed over, and about a layout that was only assumed. */
void problem_add_notes(const tensor_set *set, const problem *subject, text *out);

axis_layout problem_layout_of(const problem *subject, int slot);

/* Leaves out of the shape the axes that the files leave out. */
void problem_drop_implied_axes(const problem *subject, array *tensor);

/* Turns the tensor of a slot from a problem's order of axes to a file's, or back. */
void problem_apply_layout(const problem *subject, int slot, array *tensor);

/* Writes `tensors`, by slot and with any strides, in the problem's layout. */
bool problem_write_tensors(const char *path, const problem *subject, const array *tensors);

#endif
