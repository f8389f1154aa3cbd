/* The classes of problems that tuning tunes, and which candidates it tries on each. */
#ifndef AK_PLAN_CANDIDATES_H
#define AK_PLAN_CANDIDATES_H

#include "plan/design.h"

bool ak_candidate_row_applies(const ak_candidate_row *row, const ak_device_facts *facts,
                              const ak_tuning *problem_class);

/* The tuning that prefers a design for sizes up to the same power of two. It leaves out the values
 * of the other phase, which another tuning may have set. */
ak_tuning ak_tuning_for_class(const ak_design *design, uint32_t dtype, uint32_t size,
                              ak_tuning_phase phase);

#endif
