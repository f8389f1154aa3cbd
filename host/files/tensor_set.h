/* A user's tensors, gathered from files into the slots of an operation. */
#ifndef HOST_FILES_TENSOR_SET_H
#define HOST_FILES_TENSOR_SET_H

#include "operation/problem.h"
#include "support/text.h"

typedef struct tensor_sources {
    /* Each is a file, a folder, NAME=FILE or NAME=FILE:TENSOR. */
    const char *const *operands;
    int count;
    /* Reads the user's results too, and passes over unknown names. Otherwise it passes over results
     * and refuses unknown names. */
    bool with_results;
    const char *destinations[2]; /* files about to be written, which no source may be */
} tensor_sources;

/* A floating tensor whose name means nothing to the operation. It may be a result. */
typedef struct unknown_tensor {
    text name;
    array shape; /* with no data */
} unknown_tensor;

typedef struct tensor_set {
    const operation *operation; /* the backward one when there is a dout */
    array tensors[MAX_SLOTS];   /* by slot: dense, in the file's order of axes */
    bool is_scalar[MAX_SLOTS];  /* the file gives it no axis, and here it has one of size 1 */
    bool with_results;
    text origin; /* the operands, for messages */
    text unused; /* the names passed over */
    unknown_tensor *unknown;
    size_t unknown_count;
} tensor_set;

/* Call tensor_set_free in any event. Messages name the file. */
bool tensor_set_read(tensor_set *set, const operation *kind, const tensor_sources *sources);
void tensor_set_free(tensor_set *set);

#endif
