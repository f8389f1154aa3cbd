/* What the planner's property tests share. A check that fails returns false and leaves its cause in
 * failure_message(). */
#ifndef TESTS_PLANNER_PLANNER_H
#define TESTS_PLANNER_PLANNER_H

#include "base/arithmetic.h"
#include "plan/design.h"
#include "support/dice.h"
#include "support/failure.h"

#define REQUIRE(condition)                                                    \
    do {                                                                      \
        if (!(condition)) {                                                   \
            return FAIL("%s:%d: not so: %s", __FILE__, __LINE__, #condition); \
        }                                                                     \
    } while (0)

#define PASS_ON(check)    \
    do {                  \
        if (!(check)) {   \
            return false; \
        }                 \
    } while (0)

/* ---- ledger.c: which parts of an output have been written ---- */

typedef struct patch {
    uint64_t first_row, row_count, first_column, column_count;
} patch;

/* Starts zeroed, apart from the output's size. */
typedef struct ledger {
    uint64_t row_count, column_count;
    patch *patches;
    size_t count;
} ledger;

/* Fails when the patch leaves the output. */
bool ledger_add(ledger *written, patch part);

/* Fails when two patches overlap, or when `is_whole` and they leave a gap. Empties the ledger. */
bool ledger_close(ledger *written, bool is_whole);

/* ---- target.c ---- */

/* Any legal device on which the variant is worth asking for. */
void draw_target(dice *source, const ak_variant *variant, ak_target *target);

/* A source of layouts that suit the target's matrices, of which some fit no map. */
typedef struct drawn_layouts {
    uint64_t key;
    uint32_t lane_count;
} drawn_layouts;

ak_status draw_layout(void *drawn, const ak_matrix_shape *shape, ak_matrix_layout *layout);

/* ---- local_memory.c ---- */

/* Compiles the program, and measures the variables that its groups share. */
bool measure_local_bytes(const ak_device_facts *facts, const ak_program_spec *spec,
                         uint32_t *local_bytes);

/* ---- draw.c: one variant on one device with one problem ---- */

typedef struct draw {
    dice source;
    const ak_variant *variant;
    ak_target target;
    bool is_huge;  /* the problem may have any size that the interface allows */
    bool compiles; /* the design's programs too */
    bool is_served;
    /* Of the call. One with too many launches or groups is followed only in part. */
    bool is_followed_whole;
    uint32_t launch_count;
} draw;

/* From 1 to `small`, or in a huge problem to `huge`. */
uint32_t draw_extent(draw *one, int64_t small, int64_t huge);
uint32_t draw_float_type(draw *one);

/* Completes the design, whose problem is set, and checks it. Sets `is_served`. */
bool draw_design(draw *one, ak_design *design, size_t design_bytes,
                 ak_status (*complete)(ak_design *design));

typedef struct call_checks {
    ak_status (*schedule)(void *user, const ak_launch_sink *sink);
    bool (*check_launch)(void *user, const ak_launch *launch);
    void *user;
} call_checks;

/* Schedules a call, and runs its launches through a stream that checks each dispatch. */
bool follow_call(draw *one, const ak_design *design, const call_checks *checks);

/* For `for (i = 0; i < count; i = next_visited(one, i, count))`: every index, or in a huge problem
 * the first, the last and a few between. */
uint64_t next_visited(draw *one, uint64_t index, uint64_t count);

/* 0 when there is no such define. */
uint32_t define_of(const ak_program_spec *spec, const char *name);

/* Stands for a tensor that is present. Its buffer tells which. */
ak_operand operand_numbered(uint32_t number);

/* ---- One for each operation ---- */

bool check_attention(draw *one);
bool check_attention_backward(draw *one);
bool check_softmax(draw *one);
bool check_matmul(draw *one);
bool check_kv_append(draw *one);
bool check_linear_attention(draw *one);
bool check_delta_rule(draw *one);
bool check_logits(draw *one);

#endif
