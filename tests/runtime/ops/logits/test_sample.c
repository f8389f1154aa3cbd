/* Sampling's distribution, its generator, and its independence of the chunk. */
#include "ops/logits/logits.h"
#include "support/cases.h"
#include "support/expect.h"
#include "support/targets.h"

enum {
    DRAWS = 8000
};

/* The vectors that Random123 publishes. */
static void the_generator_is_philox(void **state)
{
    (void)state;
    uint32_t zeros[4] = {0};
    uint32_t digits[4] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
    philox(0, zeros);
    philox(0x299f31d0a4093822, digits);
    assert_memory_equal(zeros, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}),
                        sizeof zeros);
    assert_memory_equal(digits, ((uint32_t[]){0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}),
                        sizeof digits);
}

static array draw(const problem *subject, const target *where)
{
    trial run;
    array outputs[MAX_SLOTS];
    start_trial(&run, subject, where);
    expect_ok(trial_execute(&run, where->on->stream));
    expect_ok(trial_download(&run, outputs));
    trial_close(&run);
    return outputs[LOGITS_TOKENS];
}

/* A token with no share must never be drawn. */
static double chi_square(const target *where, float temperature, int size, const double *logits,
                         const double *shares)
{
    const test_case row = SAMPLE("", MATRIX(DRAWS, size), .dtype = AK_F32,
                                 .options.own[SAMPLE_TEMPERATURE] = {true, .real = temperature});
    problem subject;
    assert_true(case_define(&row, &subject) && array_allocate(&subject.tensors[LOGITS_GIVEN]));
    for (int64_t index = 0; index < DRAWS; index++) {
        array_store(&subject.tensors[LOGITS_GIVEN], index * size, size, logits);
    }
    array tokens = draw(&subject, where);
    double counts[8] = {0};
    for (int index = 0; index < DRAWS; index++) {
        int token = (int)array_get(&tokens, index);
        assert_in_range(token, 0, size - 1);
        counts[token]++;
    }
    double sum = 0;
    for (int token = 0; token < size; token++) {
        double excess = counts[token] - DRAWS * shares[token];
        sum += excess == 0 ? 0 : excess * excess / (DRAWS * shares[token]);
    }
    array_free(&tokens);
    problem_free(&subject);
    return sum;
}

static void check_distribution(const target *where)
{
    static const double critical = 13.82; /* two degrees of freedom, one chance in 1,000 */
    static const double shares[] = {0.075383, 0.228994, 0.695623};
    assert_true(chi_square(where, 0.9F, 3, (double[]){0, 1, 2}, shares) < critical);
    assert_true(chi_square(where, 1, 3, (double[]){0, 1, 2}, shares) > critical);
    assert_true(chi_square(where, 1.8F, 6, (double[]){-INFINITY, 0, -INFINITY, 2, -INFINITY, 4},
                           (double[]){0, shares[0], 0, shares[1], 0, shares[2]}) < critical);
    assert_true(chi_square(where, 0.9F, 3, (double[]){16e6, 16e6 + 1, 16e6 + 2}, shares) <
                critical);
}

static void tokens_follow_the_softmax(void **state)
{
    (void)state;
    on_each_target_of(AK_OP_SAMPLE, "portable", check_distribution);
}

static void compare_chunks(const target *where, int64_t hidden_size, ak_dtype dtype)
{
    static const int32_t chunks[][2] = {{7, 0}, {0, 50}, {33, 4100}};
    const test_case row = SAMPLE("", SHAPE(1, 1, 1, 40, 4201, hidden_size), .dtype = dtype);
    problem subject;
    assert_true(case_define(&row, &subject) && row.builder->fill(&row, 5, 0, &subject));
    array first = draw(&subject, where);
    for (size_t index = 0; index <= COUNT_OF(chunks); index++) {
        bool reseeds = index == COUNT_OF(chunks);
        subject.options.own[SAMPLE_SEED].wide += (uint64_t)reseeds << 32;
        subject.options.own[LOGITS_CHUNK_ROWS].whole = reseeds ? 0 : chunks[index][0];
        subject.options.own[LOGITS_CHUNK_COLUMNS].whole = reseeds ? 0 : chunks[index][1];
        array again = draw(&subject, where);
        assert_int_equal(memcmp(first.data, again.data, first.size_bytes) != 0, reseeds);
        array_free(&again);
    }
    array_free(&first);
    problem_free(&subject);
}

static void check_chunks(const target *where)
{
    if (strcmp(where->variant, "portable") != 0) {
        compare_chunks(where, 20, AK_F16);
        return;
    }
    compare_chunks(where, 0, AK_F32);
    compare_chunks(where, 20, AK_F32);
}

static void only_the_seed_changes_the_tokens(void **state)
{
    (void)state;
    on_each_target(AK_OP_SAMPLE, check_chunks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_generator_is_philox),
        cmocka_unit_test(tokens_follow_the_softmax),
        cmocka_unit_test(only_the_seed_changes_the_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
