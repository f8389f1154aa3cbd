/* NumPy's .npz files: zip archives, zip64 included, of .npy files that are stored or deflated. */
#ifndef HOST_FILES_NPZ_H
#define HOST_FILES_NPZ_H

#include "files/stored.h"

/* Adds the archive's tensors to `list`. On failure the cause does not name the file. */
bool npz_list(FILE *file, uint64_t file_bytes, const char *path, stored_list *list);

#endif
