/* The folder that `attnkit compile` fills: each program's files, and manifest.json. */
#ifndef HOST_REPORT_MANIFEST_H
#define HOST_REPORT_MANIFEST_H

#include "operation/problem.h"
#include "report/json.h"

#include <attnkit/offline.h>

/* Kernels that no case can describe. `make` creates the object that needs them, and destroys it. */
typedef struct bare_programs {
    const char *name;
    ak_status (*make)(ak_device *device, int choice);
    int choice;
} bare_programs;

/* Ends with a NULL name. */
extern const bare_programs compile_extras[];

/* Must not be moved once open. */
typedef struct manifest {
    const char *directory;
    ak_device *device;
    ak_stream *stream;
    cJSON *report, *programs, *cases;
    cJSON *sources;        /* each file's text, by its name, so that none is written twice */
    cJSON *plan_files;     /* of the plan being added, by program index */
    cJSON *launches;       /* of its call */
    const char *case_name; /* likewise */
    bool write_failed;
} manifest;

/* These leave the cause of a failure in failure_message(). Call manifest_close in any event. */
ak_status manifest_open(manifest *out, ak_context *context, const char *record,
                        const char *directory);

/* Plans a problem, records one call, and writes what they would build and launch. */
ak_status manifest_add(manifest *out, const char *name, const problem *subject,
                       const ak_plan_options *options);

/* Writes programs that belong to no case. */
ak_status manifest_add_bare(manifest *out, const bare_programs *row);

/* The variant of the case added last. */
const char *manifest_last_variant(const manifest *out);

/* For a case that no variant, or not the one asked for, can serve. */
void manifest_add_skip(manifest *out, const char *name, const char *reason);

bool manifest_write(manifest *out);
void manifest_close(manifest *out);

#endif
