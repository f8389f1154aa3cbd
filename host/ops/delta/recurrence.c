#include "ops/delta/recurrence.h"

#include "support/failure.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum {
    BLOCK_TOKENS = 64, /* the longest chunk that a kernel may take */
    SPARE_ROUNDINGS = 8,
    DEVIATIONS = 6
};

void recurrence_start(recurrence *head)
{
    size_t side = (size_t)head->key_size;
    head->state = allocate(side * (size_t)head->value_size, sizeof(double));
    head->fresh = allocate(side * side, sizeof(double));
    head->settled = allocate(side * side, sizeof(double));
}

void recurrence_free(recurrence *head)
{
    free(head->state);
    free(head->fresh);
    free(head->settled);
}

static double dot(const double *first, const double *second, int64_t count)
{
    double sum = 0;
    for (int64_t index = 0; index < count; index++) {
        sum += first[index] * second[index];
    }
    return sum;
}

/* As fmax, which is a call. NaN in `other` is passed over. */
static double larger(double own, double other)
{
    return other > own ? other : own;
}

/* The relative error of an operand and the sums that it takes part in. */
static double operand_error(const recurrence *head)
{
    double roundings = (double)(head->key_size + BLOCK_TOKENS + SPARE_ROUNDINGS);
    return narrowing_error(head->dtype) +
           (roundings + (head->sums_gates ? 4 * head->gate_sum : 0)) * F32_ROUNDING;
}

/* What an operand may lose as a subnormal. */
static double operand_floor(const recurrence *head)
{
    return head->dtype == AK_F16 ? 0x1p-24 : FLT_MIN;
}

static void measure_column(recurrence *head, int64_t column)
{
    const double *values = head->state + column * head->key_size;
    head->norms[column] = larger(head->norms[column], sqrt(dot(values, values, head->key_size)));
    for (int64_t channel = 0; channel < head->key_size; channel++) {
        head->peak = larger(head->peak, fabs(values[channel]));
    }
}

/* Returns the most that the token can stretch a column by. */
static double decay_bounds(recurrence *head, const delta_token *token)
{
    double slowest = 0;
    double fastest = 1;
    for (int64_t channel = 0; channel < head->key_size; channel++) {
        slowest = larger(slowest, fabs(token->decays[channel]));
        fastest = fmin(fastest, fabs(token->decays[channel]));
    }
    double removed = head->has_beta ? token->beta * dot(token->k, token->k, head->key_size) : 0;
    double stretch = slowest * larger(1, fabs(1 - removed));
    head->gate_sum += fastest > 0 ? -log(fastest) : 0;
    head->peak *= stretch;
    head->update_sum *= slowest;
    return stretch;
}

/* Errors of earlier blocks go through the rule as the state does. A kernel does not correct those
 * of the chunk that it is in, which only decay. */
static void carry_errors(recurrence *head, const delta_token *token, double largest_update,
                         double update_variance)
{
    int64_t side = head->key_size;
    const double *k = token->k;
    double beta = head->has_beta ? token->beta : 0;
    double along[DELTA_MOST];
    for (int64_t row = 0; row < side; row++) {
        for (int64_t other = 0; other < side; other++) {
            double decay = token->decays[row] * token->decays[other];
            head->settled[row * side + other] *= decay;
            head->fresh[row * side + other] =
                head->fresh[row * side + other] * decay + update_variance * k[row] * k[other];
        }
        double key_error =
            (operand_error(head) * fabs(k[row]) + operand_floor(head)) * largest_update;
        head->fresh[row * side + row] += key_error * key_error;
        along[row] = beta * dot(head->settled + row * side, k, side);
    }
    double both = beta * dot(along, k, side);
    for (int64_t row = 0; row < side; row++) {
        for (int64_t other = 0; other < side; other++) {
            head->settled[row * side + other] +=
                (both * k[row] - along[row]) * k[other] - k[row] * along[other];
        }
    }
}

static void settle_errors(recurrence *head)
{
    for (int64_t index = 0; index < head->key_size * head->key_size; index++) {
        head->settled[index] += head->fresh[index];
        head->fresh[index] = 0;
    }
    head->update_sum = head->gate_sum = 0;
}

/* Returns the update. */
static double advance_column(recurrence *head, const delta_token *token, int64_t column,
                             double stretch)
{
    int64_t side = head->key_size;
    double *values = head->state + column * side;
    for (int64_t channel = 0; channel < side; channel++) {
        values[channel] *= token->decays[channel];
    }
    double recalled = head->has_beta ? dot(token->k, values, side) : 0;
    double update = token->beta * (token->v[column] - recalled);
    for (int64_t channel = 0; channel < side; channel++) {
        values[channel] += token->k[channel] * update;
    }
    /* exp(g) is off by (8 + 6 |g|) e, and |g| exp(g) is at most 1 - exp(g). */
    double forgotten = head->norms[column] * larger(0, 1 - stretch);
    head->norms[column] *= stretch;
    measure_column(head, column);
    head->drifts[column] =
        stretch * head->drifts[column] +
        F32_ROUNDING * (12 * head->norms[column] + 6 * fmin(forgotten, 128 * head->norms[column]));
    return update;
}

static void read_outputs(const recurrence *head, const double *q, score *outputs)
{
    int64_t side = head->key_size;
    double variance = 0;
    for (int64_t row = 0; row < side; row++) {
        variance += q[row] * (dot(head->settled + row * side, q, side) +
                              dot(head->fresh + row * side, q, side));
    }
    double size = sqrt(dot(q, q, side));
    for (int64_t column = 0; column < head->value_size; column++) {
        double norm = head->norms[column];
        double lost = sqrt((double)side) * (size + norm) + head->update_sum;
        outputs[column] =
            (score){dot(q, head->state + column * side, side),
                    DEVIATIONS * sqrt(fabs(variance)) + operand_floor(head) * lost +
                        size * (3 * operand_error(head) * norm + head->drifts[column])};
    }
}

void recurrence_advance(recurrence *head, const delta_token *token, score *outputs)
{
    for (int64_t column = 0; head->token_count == 0 && column < head->value_size; column++) {
        measure_column(head, column);
    }
    if (head->token_count++ % BLOCK_TOKENS == 0) {
        settle_errors(head);
    }
    double stretch = decay_bounds(head, token);
    double update = 0;
    double value = 0;
    for (int64_t column = 0; column < head->value_size; column++) {
        update = larger(update, fabs(advance_column(head, token, column, stretch)));
        value = larger(value, fabs(token->beta * token->v[column]));
    }
    double key =
        head->has_beta ? fabs(token->beta) * sqrt(dot(token->k, token->k, head->key_size)) : 0;
    double relative = operand_error(head);
    double lost = operand_floor(head) * (2 + sqrt((double)head->key_size) * (key + head->peak));
    double recalled = key * head->peak;
    carry_errors(head, token, update,
                 relative * relative *
                         (4 * update * update + 2 * value * value + 2 * recalled * recalled) +
                     lost * lost);
    head->update_sum += update;
    read_outputs(head, token->q, outputs);
}

score recurrence_element(const recurrence *head, int64_t channel, int64_t column)
{
    int64_t diagonal = channel * (head->key_size + 1);
    double value = head->state[column * head->key_size + channel];
    if (head->token_count == 0) {
        return (score){value, 0};
    }
    return (score){value, DEVIATIONS * sqrt(fabs(head->settled[diagonal] + head->fresh[diagonal])) +
                              3 * operand_error(head) * fabs(value) + head->drifts[column]};
}
