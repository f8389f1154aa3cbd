/* What verify found, as text and as JSON. */
#ifndef HOST_REPORT_VERIFY_H
#define HOST_REPORT_VERIFY_H

#include "verify/diagnose.h"

typedef struct verify_report {
    submission given;
    verdict found;
    diagnosis causes;
    text notes; /* whole lines */
    double ms;
} verify_report;

/* The table and the wrong elements come first, because the search for a cause takes longer. */
void verify_print_results(const verify_report *report, FILE *stream);
void verify_print_causes(const verify_report *report, FILE *stream);

bool verify_write_json(const verify_report *report, const char *path);

#endif
