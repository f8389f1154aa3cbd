/* Finds the tensors at a path. */
#ifndef HOST_FILES_CATALOG_H
#define HOST_FILES_CATALOG_H

#include "files/stored.h"

/* Adds those of a safetensors, .npz or .npy file, told apart by their first bytes, or of every .npy
 * file in a folder. A .npy file's tensor has the file's name. Messages name the file. */
bool catalog_add(const char *path, stored_list *list);

#endif
