/* The most that a device can move and compute. */
#ifndef HOST_BENCH_CEILINGS_H
#define HOST_BENCH_CEILINGS_H

#include "timing/timing.h"

enum {
    CEILING_COUNT = AK_CEILING_MATRIX + 1
};

typedef struct ceiling_outcome {
    double per_second; /* bytes or operations; NaN when it was not measured */
    double spread;
    char reason[320];
} ceiling_outcome;

/* As reports spell it. */
const char *ceiling_name(ak_ceiling_kind kind);

/* `outcomes` go by ak_ceiling_kind. Each ceiling is a task of its own. */
void ceilings_measure(stopwatch *watch, ceiling_outcome outcomes[CEILING_COUNT]);

#endif
