/* Writes cases out, for running through somebody else's kernel. */
#ifndef HOST_REPORT_EXPORT_H
#define HOST_REPORT_EXPORT_H

#include "suite/selection.h"

typedef struct export_request {
    const char *directory;
    uint64_t seed;
    bool full_size;
    void (*progress)(const char *stage, size_t done, size_t total, const char *name);
} export_request;

/* Writes a folder for each case that `verify` can judge, and cases.json, which lists those and the
 * others. */
bool export_cases(const selection *chosen, const export_request *request, size_t *written_count);

#endif
