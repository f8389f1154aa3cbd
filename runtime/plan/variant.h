/* Operations, their kernel variants, and the tunables of those. */
#ifndef AK_PLAN_VARIANT_H
#define AK_PLAN_VARIANT_H

#include "backend/facts.h"

enum {
    AK_MAX_TUNABLES = 20,
    AK_MAX_VARIANTS = 64,
    AK_REASON_BYTES = 512
};

typedef struct ak_tunable {
    const char *name;
    uint32_t min, max; /* min is at least 1 */
    bool power_of_two;
} ak_tunable;

/* Values in the order of a variant's tunables. 0 is "not set". */
typedef struct ak_tunable_values {
    uint32_t at[AK_MAX_TUNABLES];
} ak_tunable_values;

typedef struct ak_variant {
    ak_operation operation;
    const char *name;
    ak_api api;           /* 0: both */
    bool manual;          /* never chosen automatically */
    bool needs_self_test; /* relies on more than the API guarantees */
    const ak_tunable *tunables;
    uint32_t tunable_count;
    /* Whether the device has what the variant needs; if not, AK_ERROR_UNSUPPORTED and why.
     * NULL: every device has. */
    ak_status (*check_device)(const ak_device_facts *facts);
    /* The types that it takes on such a device, with a bit for each. NULL: every floating one. */
    uint32_t (*find_dtypes)(const ak_device_facts *facts);
    const void *kernel; /* the operation's own description of it */
} ak_variant;

/* One plan has one variant, but the best for long queries need not be the best for decoding. */
typedef enum ak_tuning_phase {
    AK_TUNING_ANY_PHASE,
    AK_TUNING_PREFILL, /* attention plans that take long queries, whatever else they take */
    AK_TUNING_SHORT,   /* those with short loops, where large tiles would leave the device idle */
    AK_TUNING_DECODE,  /* attention plans that only decode */
    AK_TUNING_PHASE_COUNT
} ak_tuning_phase;

/* What tuning tries beyond the defaults. The likelier winners of a variant come first. */
typedef struct ak_candidate_row {
    const char *variant; /* NULL: each */
    ak_tuning_phase phase;
    bool for_software; /* small enough for a software driver to compile; the others are for GPUs */
    uint32_t max_size; /* of the problem, as in ak_tuning; 0: any */
    const char *tunables; /* NULL ends the rows */
} ak_candidate_row;

typedef struct ak_operation_row {
    ak_operation operation;
    const char *name;
    const ak_variant *const *variants;  /* fastest first, and then NULL */
    const ak_candidate_row *candidates; /* may be NULL */
} ak_operation_row;

/* In ops/table.c. It ends with a row of zeros, which is also the row of what is no operation. */
extern const ak_operation_row ak_operations[];
const ak_operation_row *ak_operation_row_of(ak_operation operation);

/* Every variant, fastest first within an operation. */
uint32_t ak_variant_count(void);
const ak_variant *ak_variant_at(uint32_t index);

/* NULL when there is none of that name. */
const ak_variant *ak_variant_find(ak_operation operation, const char *name);

/* Adds the variants of that name, in every operation, to a set with one bit for each index.
 * AK_ERROR_INVALID, listing the names, when there is none. */
ak_status ak_variant_set_add(uint64_t *set, const char *name);

/* "attention" and so on; NULL and 0 for what is no operation. */
const char *ak_operation_name(ak_operation operation);
ak_operation ak_operation_find(const char *name);

/* `text` is a number, or the word of a choice. AK_ERROR_INVALID, naming the rule, for an unknown
 * name or an illegal value. */
ak_status ak_tunable_set(const ak_variant *variant, ak_tunable_values *values, const char *name,
                         const char *text);

/* Reads the form "keys=64,loops=full", and writes it with numbers alone. */
ak_status ak_tunables_parse(const ak_variant *variant, const char *text, ak_tunable_values *values);
void ak_tunables_format(const ak_variant *variant, const ak_tunable_values *values, char *text,
                        size_t capacity);

#endif
