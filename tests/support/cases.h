/* The words of every operation's cases. */
#ifndef TESTS_SUPPORT_CASES_H
#define TESTS_SUPPORT_CASES_H

#include "ops/attention/cases.h"
#include "ops/delta/cases.h"
#include "ops/linear/cases.h"
#include "ops/logits/cases.h"
#include "ops/matmul/cases.h"
#include "ops/softmax/cases.h"
#include "ops/table.h"

#endif
