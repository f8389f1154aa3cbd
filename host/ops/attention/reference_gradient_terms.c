/* The arithmetic of one query and one key. */
#include "ops/attention/reference_gradient.h"
#include "support/failure.h"

#include <float.h>
#include <math.h>

/* Of the few operations that make dS, or that scale a finished sum. */
static const double product_error = 4 * F32_ROUNDING;

/* Other kernels may make dS from a rounded P, round it, and round each head's share of dK and dV.
 */
static const double foreign_narrowings = 3;

double *band_columns(const decoded_rows *source, const row_band *band)
{
    double *columns = allocate((size_t)source->width * BAND, sizeof *columns);
    for (int lane = 0; lane < band->count; lane++) {
        const float *row =
            source->values + (band->of.first_number + band->rows[lane]) * source->width;
        for (int64_t column = 0; column < source->width; column++) {
            columns[column * BAND + lane] = row[column];
        }
    }
    return columns;
}

void band_products(const double *columns, const decoded_rows *other, int64_t number,
                   double *products)
{
    const float *row = other->values + number * other->width;
    double sums[BAND] = {0};
    for (int64_t column = 0; column < other->width; column++) {
        UNROLL_BAND
        for (int lane = 0; lane < BAND; lane++) {
            sums[lane] += columns[column * BAND + lane] * row[column];
        }
    }
    UNROLL_BAND
    for (int lane = 0; lane < BAND; lane++) {
        products[lane] = sums[lane];
    }
}

score pair_score(const gradient_job *job, const pair *one, score *slope)
{
    double cap = job->subject->options.own[ATTENTION_SOFTCAP].real;
    double magnitude = job->q.norms[one->query_number] * job->k.norms[one->key_number];
    score result = {one->qk * job->scale,
                    magnitude * fabs(job->scale) * product_sum_error(job->q.width)};
    result = attention_cap_score(job->subject, result);
    *slope = (score){.value = 1};
    if (cap > 0) {
        score ratio = {fabs(result.value) / cap, result.error / cap};
        *slope = (score){1 - ratio.value * ratio.value,
                         (2 * ratio.value + ratio.error) * ratio.error + product_error};
    }
    result = attention_bias_score(job->subject, &one->place, result);
    result.error = job->exact_scores ? 0 : result.error;
    return result;
}

/* `reach` bounds the magnitude of the f32 value. */
static double narrowed_error(const gradient_job *job, double reach, double summing_error)
{
    if (job->subject->options.foreign) {
        /* They may also scale dS before it is rounded, so that more of it vanishes. */
        double floor = job->narrowing_floor / fmin(fabs(job->scale), 1);
        return reach * (foreign_narrowings * job->narrowing + summing_error) + fmin(reach, floor);
    }
    return reach * (job->narrowing + summing_error) + fmin(reach, job->narrowing_floor);
}

pair_terms pair_gradient(const gradient_job *job, const pair *one, int64_t term_count)
{
    const query_summary *query = &job->queries[one->query_number];
    score slope;
    score input = pair_score(job, one, &slope);
    if (input.value == -INFINITY) {
        return (pair_terms){0};
    }
    score p = probability_of(input, &query->statistics);
    p.error += FLT_MIN;
    if (job->subject->options.foreign) {
        /* They make P from an LSE in f32. */
        const row_statistics *row = &query->statistics;
        p.error += p.value * fmin(score_add((score){.error = logarithm_error(row)},
                                            row->maximum + log(row->sum))
                                      .error,
                                  1);
    }
    double summing_error = (double)term_count * F32_ROUNDING + product_error;
    double dp_error = job->dout.norms[one->query_number] * job->v.norms[one->key_number] *
                          product_sum_error(job->v.width) +
                      fabs(one->dp) * attention_storing_error(job->subject);
    score kept = attention_kept_factor(job->subject, &one->place);
    dp_error = dp_error * (kept.value + kept.error) + fabs(one->dp) * kept.error;
    double difference = one->dp * kept.value - query->delta.value;
    double span = fabs(difference) + query->delta.error;
    double factor = p.value * slope.value;
    double reach = (p.value + p.error) * (slope.value + slope.error) * (span + dp_error);
    double bare_reach = (p.value + p.error) * (span + dp_error);
    score kept_p = {p.value, p.error + narrowed_error(job, p.value + p.error, summing_error)};
    if (kept.value != 1) {
        kept_p = score_times(kept_p, kept);
        kept_p.error += FLT_MIN; /* so that a dropped weight still passes on a NaN in dO */
    }
    return (pair_terms){
        .p = kept_p,
        .ds = {factor * difference,
               reach - factor * span + narrowed_error(job, reach, summing_error)},
        .dscore = {p.value * difference, bare_reach - p.value * fabs(difference) +
                                             narrowed_error(job, bare_reach, summing_error)},
        .delta_factor = factor};
}

static void add_term(row_sum *sum, score weight, int64_t column, double value)
{
    sum->values[column] += weight.value * value;
    sum->errors[column] += weight.error * fabs(value);
}

void row_sum_add(row_sum *sum, score weight, const decoded_rows *source, int64_t number)
{
    const float *row = source->values + number * source->width;
    if (weight.value == 0 && weight.error == 0) {
        return;
    }
    /* Runs of a fixed length vectorise. */
    int64_t column = 0;
    for (; column + BAND <= source->width; column += BAND) {
        for (int lane = 0; lane < BAND; lane++) {
            add_term(sum, weight, column + lane, row[column + lane]);
        }
    }
    for (; column < source->width; column++) {
        add_term(sum, weight, column, row[column]);
    }
}

void row_sum_store(const gradient_job *job, const row_sum *sum, double scale, int slot,
                   int64_t index)
{
    expected_rows *rows = &job->expected->outputs[slot];
    /* In other kernels each head's share of dK and dV may be rounded, even when subnormal. */
    int64_t shares = job->subject->options.foreign && slot != ATTENTION_DQ
                         ? job->sizes.head_count / job->sizes.kv_head_count
                         : 0;
    for (int64_t column = 0; column < rows->width; column++) {
        double value = scale * sum->values[column];
        rows->values[index * rows->width + column] = value;
        rows->limits[index * rows->width + column] = output_limit(
            job->subject->tensors[slot].dtype, value,
            fabs(scale) * sum->errors[column] + (double)shares * job->narrowing_floor / 2);
    }
}
