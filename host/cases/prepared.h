/* A case made ready on the host: its inputs and its expected outputs, shared by every device. */
#ifndef HOST_CASES_PREPARED_H
#define HOST_CASES_PREPARED_H

#include "cases/case.h"
#include "reference/reference.h"

/* Must not be moved while a trial uses its problem. */
typedef struct prepared_case {
    const test_case *row;
    uint64_t key;
    int round;
    problem subject;
    expectation expected;
} prepared_case;

/* Makes the first round ready. Call prepared_free whether or not this succeeds. */
bool prepared_create(prepared_case *prepared, const test_case *row, uint64_t seed);

/* Moves on to the next round, which keeps the tensors' shapes. */
bool prepared_advance(prepared_case *prepared);

void prepared_free(prepared_case *prepared);

#endif
