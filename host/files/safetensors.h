/* safetensors files: 8 bytes of header length, a JSON header, then the tensors' bytes. */
#ifndef HOST_FILES_SAFETENSORS_H
#define HOST_FILES_SAFETENSORS_H

#include "operation/problem.h"

/* Puts each of the file's tensors, dense and in the file's order of axes, in the input slot of its
 * name, and refuses a name that has none. I64 becomes i32 and F64 becomes f32. No allocation is
 * larger than the file. A failure's message names the file. */
bool safetensors_read(const char *path, problem *subject);

/* Writes the dense arrays in `tensors`, by slot, under the operation's names; atomically. */
bool safetensors_write(const char *path, const operation *kind, const array *tensors);

#endif
