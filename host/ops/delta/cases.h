/* The cases of the delta rule. */
#ifndef HOST_OPS_DELTA_CASES_H
#define HOST_OPS_DELTA_CASES_H

#include "cases/tables.h"
#include "ops/delta/delta.h"

/* A case has beta, a state, one gate a head and normalised q and k, unless it says otherwise. Its
 * gates are mild, since strong ones forget a mistake within two tokens. */
enum delta_trait {
    DELTA_RULE_WITHOUT_BETA,
    DELTA_RULE_WITHOUT_STATE,
    DELTA_RULE_BY_CHANNEL,
    DELTA_RULE_UNNORMALISED,
    DELTA_RULE_SAME_KEYS, /* every token has the key of the first */
    DELTA_RULE_RESETS     /* one gate in this many is -inf */
};

enum {
    DELTA_RULE_USUAL_SIZE = 32 /* of a head, in the cases that are not about that */
};

extern const case_builder delta_builder;
extern const case_suite delta_suite;

/* clang-format off */
#define DELTA_RULE(its_name, ...) {.name = its_name, .builder = &delta_builder, __VA_ARGS__}
/* clang-format on */

#endif
