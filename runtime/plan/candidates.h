/* What tuning tries beyond each variant's defaults, and the classes of problems that it tunes. */
#ifndef AK_PLAN_CANDIDATES_H
#define AK_PLAN_CANDIDATES_H

#include "plan/design.h"

typedef struct ak_candidate_row {
    ak_operation operation;
    const char *variant;
    ak_tuning_phase phase;
    bool for_software; /* small enough for a software driver to compile; the others are for GPUs */
    uint32_t max_size; /* of the problem, as in ak_tuning; 0: any */
    const char *tunables;
} ak_candidate_row;

/* Ends with a zero operation. The likelier winners of a variant come first. */
extern const ak_candidate_row ak_candidate_rows[];

bool ak_candidate_row_applies(const ak_candidate_row *row, const ak_device_facts *facts,
                              const ak_tuning *problem_class);

/* The tuning that prefers a design for sizes up to the same power of two. It leaves out the values
 * of the other phase, which another tuning may have set. */
ak_tuning ak_tuning_for_class(const ak_design *design, uint32_t dtype, uint32_t size,
                              ak_tuning_phase phase);

#endif
