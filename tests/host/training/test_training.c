/* The training check can fail, its model's gradients are right, and its shard reads true. */
#include "ops/linear/linear.h"
#include "ops/logits/logits.h"
#include "support/scratch.h"
#include "training/training.h"

#include <math.h>
#include <stdlib.h>

enum {
    LENGTH = 16,
    SHARD_TOKENS = 300,
    WINDOW = 33
};

typedef struct fault {
    const operation *kind;
    int slot;
    double factor;
    const char *words; /* of the verdict */
} fault;

static bool run_faulty(void *user, const problem *subject, array *outputs)
{
    const fault *wrong = user;
    array *output = &outputs[wrong->slot];
    assert_true(reference_engine.run(NULL, subject, outputs));
    for (int64_t at = 0; subject->operation == wrong->kind && at < (int64_t)output->size_bytes / 4;
         at++) {
        array_set(output, at, array_get(output, at) * wrong->factor);
    }
    return true;
}

static void a_wrong_kernel_fails(void **state)
{
    fault faults[] = {
        {&linear_attention_operation, LINEAR_DQ, 1.001, "Wq"},
        {&linear_attention_operation, LINEAR_DK, 1.001, "Wk"},
        {&linear_attention_operation, LINEAR_DV, 1.001, "change"},
        {&cross_entropy_operation, LOGITS_DWEIGHT, 1.001, "output weight"},
        {&cross_entropy_operation, LOGITS_LOSS, 1.001, "loss of step"},
        {&cross_entropy_operation, LOGITS_LOSS, NAN, "loss of step"},
        {&sample_operation, LOGITS_TOKENS, 0, "not the reference's"},
        {&sample_operation, LOGITS_TOKENS, -1, "out of range"},
    };
    (void)state;
    shard tokens = {0};
    training_record expected;
    assert_true(shard_generate(&tokens, 0, training_tokens_needed(LENGTH), MODEL_VOCABULARY));
    assert_true(training_run(&reference_engine, &tokens, LENGTH, 0, &expected));
    assert_true(training_compare(&expected, &expected).fraction == 0);
    for (fault *wrong = faults; wrong < faults + COUNT_OF(faults); wrong++) {
        training_record actual;
        assert_true(training_run(&(engine){run_faulty, wrong}, &tokens, LENGTH, 0, &actual));
        training_difference found = training_compare(&actual, &expected);
        assert_true(found.fraction > 1);
        expect_text(found.worst, wrong->words);
        /* The losses alone would have let a wrong gradient through. */
        assert_true(wrong->kind != &linear_attention_operation || found.loss_difference < 1e-5);
        training_record_free(&actual);
    }
    training_record_free(&expected);
    shard_close(&tokens);
}

/* This proves the references' gradients as well as the glue's. */
static void gradients_match_finite_differences(void **state)
{
    (void)state;
    static const double stride = 0.02;
    int32_t tokens[MODEL_BATCH * LENGTH + 1];
    for (size_t index = 0; index < COUNT_OF(tokens); index++) {
        tokens[index] = (int32_t)(index * index % MODEL_VOCABULARY);
    }
    double *weights = allocate(MODEL_WEIGHT_COUNT, 3 * sizeof *weights);
    model_step start = {
        .length = LENGTH, .tokens = tokens, .gradients = weights + MODEL_WEIGHT_COUNT};
    model_step moved = start;
    moved.gradients += MODEL_WEIGHT_COUNT;
    model_initialise(1, weights);
    assert_true(model_evaluate(&reference_engine, weights, &start));
    for (int index = 0; index < MODEL_MATRIX_COUNT; index++) {
        model_matrix matrix = model_matrix_at(index);
        double size = 0;
        double slope = 0;
        for (size_t at = matrix.first; at < matrix.first + matrix.count; at++) {
            size = hypot(size, start.gradients[at]);
        }
        for (int sign = -1; sign <= 1; sign += 2) {
            model_initialise(1, weights);
            for (size_t at = matrix.first; at < matrix.first + matrix.count; at++) {
                weights[at] += sign * stride * start.gradients[at] / size;
            }
            assert_true(model_evaluate(&reference_engine, weights, &moved));
            slope += sign * moved.loss / (2 * stride);
        }
        assert_true(fabs(slope / size - 1) < 2e-3);
    }
    free(weights);
}

static const char *write_shard(scratch *place, const char *descr, int64_t count,
                               const int32_t *values, size_t size_bytes)
{
    text header = {0};
    npy_add_header(&header, descr, 1, &count);
    const char *path = scratch_path(place, "my tokens.npy");
    assert_true(system_write_file(
        path, (byte_span[]){{header.bytes, header.length}, {values, size_bytes}}, 2));
    text_free(&header);
    return path;
}

static void windows_are_slices_of_the_file(void **state)
{
    static const uint64_t offsets[] = {0, 37, 256, SHARD_TOKENS - WINDOW};
    int32_t values[SHARD_TOKENS];
    int32_t window[WINDOW];
    for (int index = 0; index < SHARD_TOKENS; index++) {
        values[index] = index * 7 % MODEL_VOCABULARY;
    }
    shard tokens = {0};
    assert_true(shard_open(&tokens, write_shard(*state, "<i4", SHARD_TOKENS, values, sizeof values),
                           SHARD_TOKENS, MODEL_VOCABULARY));
    for (size_t index = 0; index < COUNT_OF(offsets); index++) {
        assert_true(shard_read(&tokens, offsets[index], WINDOW, window));
        assert_memory_equal(window, values + offsets[index], sizeof window);
    }
    assert_false(shard_read(&tokens, SHARD_TOKENS - WINDOW + 1, WINDOW, window));
    shard_close(&tokens);
}

static void a_bad_shard_is_named(void **state)
{
    static const struct {
        const char *descr;
        int64_t count;
        int32_t last;
        uint64_t needed;
        const char *words;
    } rows[] = {
        {"<i4", 4, 999, 5, "has 4 tokens, and 5"},
        {"<i8", 2, 0, 1, "int64"},
        {"<f4", 4, 0, 1, "float32"},
        {"<i4", 4, 1000, 1, "1000 at index 3"},
        {"<i4", 4, -1, 1, "-1 at index 3"},
        {">i4", 4, 1, 1, "16777216"},
        {"<i4", 5, 0, 1, "truncated"},
    };
    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        const int32_t values[] = {0, 0, 0, rows[index].last};
        shard tokens = {0};
        const char *path =
            write_shard(*state, rows[index].descr, rows[index].count, values, sizeof values);
        assert_false(shard_open(&tokens, path, rows[index].needed, MODEL_VOCABULARY));
        expect_text(failure_message(), "my tokens.npy");
        expect_text(failure_message(), rows[index].words);
        shard_close(&tokens);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_kernel_fails),
        cmocka_unit_test(gradients_match_finite_differences),
        scratch_test(windows_are_slices_of_the_file),
        scratch_test(a_bad_shard_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
