/* safetensors files: 8 bytes of header length, a JSON header, then the tensors' bytes. */
#ifndef HOST_FILES_SAFETENSORS_H
#define HOST_FILES_SAFETENSORS_H

#include "files/stored.h"
#include "operation/problem.h"

/* Adds the file's tensors to `list`, once the header is known to account for every byte. On failure
 * the cause does not name the file. */
bool safetensors_list(FILE *file, uint64_t file_bytes, const char *path, stored_list *list);

/* Writes the dense arrays in `tensors`, by slot, under the operation's names; atomically. */
bool safetensors_write(const char *path, const operation *kind, const array *tensors);

#endif
