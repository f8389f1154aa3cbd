/* What `verify` finds of somebody else's results, as the suite's reports hold it. */
#ifndef HOST_SUITE_EXPLANATION_H
#define HOST_SUITE_EXPLANATION_H

#include "suite/attempt.h"
#include "verify/diagnose.h"

/* Holds no pointer. Any string may be empty. */
typedef struct explanation {
    char kind[32]; /* the id of the first cause */
    char cause[640];
    bool is_reproduced;
    char shrunk[96];      /* the shape of the saved case */
    char saved[1024];     /* its file, */
    char unsaved[256];    /* or why there is none */
    char arguments[2048]; /* for `verify`, already quoted */
} explanation;

void outcome_take_verdict(outcome *result, const submission *given, const verdict *found);
void explanation_take_diagnosis(explanation *out, const diagnosis *causes);

#endif
