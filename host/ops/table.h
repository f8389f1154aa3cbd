/* The operations and their cases. What lies above this folder knows them only from here. */
#ifndef HOST_OPS_TABLE_H
#define HOST_OPS_TABLE_H

#include "cases/case.h"

/* Both end with NULL. Neighbouring suites of one name are parts of one suite. */
extern const operation *const all_operations[];
extern const case_suite *const all_suites[];

/* The default set of `attnkit compile`. It is only planned, never run. */
extern const case_suite compile_suite;

/* Makes the problem that --shape describes. */
extern const case_builder *const shape_builder;

/* By `compute`, or by `verify`. */
bool operation_is_offered(const operation *kind, bool to_verify);

/* Among those that `compute` offers. NULL when there is none of that name. */
const operation *operation_named(const char *name);

/* One operation for each ak_operation, then NULL. */
const operation *library_operation(size_t index);

void add_suite_names(text *out, const char *separator);

#endif
