/* The cases of matrix products. */
#ifndef HOST_OPS_MATMUL_CASES_H
#define HOST_OPS_MATMUL_CASES_H

#include "cases/tables.h"
#include "ops/matmul/matmul.h"

extern const case_builder matmul_builder;
extern const case_suite matmul_suite;

#endif
