/* Names the likely cause of wrong results, by finding a mistake that reproduces them. */
#ifndef HOST_VERIFY_DIAGNOSE_H
#define HOST_VERIFY_DIAGNOSE_H

#include "verify/judge.h"

enum {
    MAX_FINDINGS = 6
};

typedef struct finding {
    const char *ids[2]; /* the second is NULL unless two mistakes go together */
    text description;
    uint32_t explained; /* a bit for each slot */
    bool reproduced;    /* otherwise it is read from the pattern of the errors */
    text with, without; /* the options to add and to leave out, when options alone do it */
} finding;

typedef struct diagnosis {
    finding findings[MAX_FINDINGS];
    int count;
    uint32_t unexplained;
} diagnosis;

diagnosis diagnose(const submission *given, const verdict *found);
void diagnosis_free(diagnosis *result);

#endif
