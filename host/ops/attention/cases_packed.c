/* Packed sequences, forward and backward. The cases that go forward alone are for the variants that
 * have no backward pass. */
#include "ops/attention/cases.h"

static void set_starts(problem *subject, const double *starts)
{
    array *target = &subject->tensors[ATTENTION_CU_SEQLENS_Q];
    array_store(target, 0, target->sizes[0], starts);
}

static void overrun(problem *subject)
{
    set_starts(subject, (const double[]){INT32_MIN, 3, 1000, INT32_MAX});
}

static void decrease(problem *subject)
{
    set_starts(subject, (const double[]){0, 18, 21, -4});
}

/* Two sequences claim the same rows. */
static void overlap(problem *subject)
{
    set_starts(subject, (const double[]){70, INT32_MAX, 0, 200});
}

/* clang-format off */
#define BOTH_PASSES(label, ...) BACKWARD(label, __VA_ARGS__), ATTENTION(label "-forward", __VA_ARGS__)
#define BAD_STARTS(how) .spoil = (how), .out_of_range = "cu_seqlens_q"
#define TRAINING PACKED(6, 1, 256), .dtype = AK_BF16, CAUSAL
#define REAL(label, lengths, software_lengths) \
    BOTH_PASSES(label, TRAINING, ON_REQUEST(0), .max_relative_error = 1e-2, .q_lens = LENGTHS lengths, .software_q_lens = LENGTHS software_lengths)
#define MEANS \
    .q_lens = LENGTHS(3, 0, 1, 5), THE(Q) = ALL(0), THE(K) = ALL(0), THE(V) = ROW_NUMBERS(0), THE(DOUT) = ALL(1), \
    THE(OUT) = ROWS_ARE(0, 0, 1, 0.5, 2, 1, 3, 3, 4, 4, 5, 4.5, 6, 5, 7, 5.5, 8, 6), THE(DQ) = ALL(0), THE(DK) = ALL(0), \
    THE(DV) = ROWS_ARE(0, 11, 1, 5, 2, 2, 3, 6, 4, 13.7, 5, 7.7, 6, 4.7, 7, 2.7, 8, 1.2)

static const test_case cases[] = {
    REAL("400+300", (400, 300), (40, 30)),
    REAL("4000+3500", (4000, 3500), (100, 87)),
    REAL("8700+9100+400", (8700, 9100, 400), (136, 142, 6)),
    REAL("12288", (12288), (192)),
    REAL("9000+3200+80+8", (9000, 3200, 80, 8), (141, 50, 8, 1)),
    BACKWARD("needles-head-256", TRAINING, SLOW, HALF_NEEDLES(0.5), .q_lens = LENGTHS(4097, 0, 511), .software_q_lens = LENGTHS(129, 0, 31)),
    BACKWARD("means-head-256", TRAINING, SLOW, MEANS),

    BACKWARD("means", PACKED(6, 1, 64), CAUSAL, MEANS),
    BACKWARD("empty-sequences", PACKED(4, 2, 64), .q_lens = LENGTHS(0, 70, 0, 0, 1, 129, 33, 0), CAUSAL,
             .rounds = 2, .flags = CASE_SAME_BITS | CASE_SINKS),
    BOTH_PASSES("all-empty", PACKED(2, 1, 64), .q_lens = LENGTHS(0, 0)),
    BACKWARD("own-keys", PACKED(2, 1, 64), .q_lens = LENGTHS(20, 70, 0, 5), .kv_lens = LENGTHS(140, 33, 9, 0), CAUSAL, .flags = CASE_SINKS),
    BACKWARD("window", PACKED(2, 2, 64), .q_lens = LENGTHS(150, 65), WINDOW(16, 16), .row_gap = 3),
    BACKWARD("needles", PACKED(2, 1, 64), HALF_NEEDLES(0.7), .q_lens = LENGTHS(63, 65, 1, 128)),
    BOTH_PASSES("spare-rows", PACKED(2, 1, 64), .q_lens = LENGTHS(70, 1, 129), .spare_rows = 150, CAUSAL, .flags = CASE_SINKS),
    BOTH_PASSES("starts-overlap", PACKED(2, 1, 64), .q_lens = LENGTHS(70, 1, 129), CAUSAL, BAD_STARTS(overlap), .flags = CASE_SINKS),
    BOTH_PASSES("starts-overrun", PACKED(2, 1, 64), .q_lens = LENGTHS(70, 1, 129), BAD_STARTS(overrun)),

    BACKWARD("tiny", PACKED(2, 1, 8), .q_lens = LENGTHS(3, 0, 18), .spare_rows = 2, CAUSAL, TINY(CASE_SINKS)),
    BACKWARD("tiny-starts-overrun", PACKED(1, 1, 8), .q_lens = LENGTHS(3, 0, 18), BAD_STARTS(overrun), TINY(0)),
    BACKWARD("tiny-starts-overlap", PACKED(1, 1, 8), .q_lens = LENGTHS(3, 0, 18), BAD_STARTS(overlap), TINY(0)),
    BACKWARD("tiny-starts-decrease", PACKED(1, 1, 8), .q_lens = LENGTHS(3, 0, 18), BAD_STARTS(decrease), TINY(CASE_SINKS)),
};
/* clang-format on */

const case_suite packed_suite = SUITE("packed", cases);
