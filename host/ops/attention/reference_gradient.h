/* What the passes of the reference for attention's gradients share.
 *
 * The first pass summarises every query row, and gives dQ for the sampled ones. The second gives dK
 * and dV for the sampled keys. Both multiply BAND rows of one side, stored column by column, with
 * one row of the other at a time. "Gradients" in docs/accuracy.md derives the error bounds. */
#ifndef HOST_OPS_ATTENTION_REFERENCE_GRADIENT_H
#define HOST_OPS_ATTENTION_REFERENCE_GRADIENT_H

#include "ops/attention/reference_score.h"

enum {
    BAND = 16
};

/* Keeps a band's sums in registers. */
#if defined(__GNUC__)
#define UNROLL_BAND _Pragma("GCC unroll 16")
#else
#define UNROLL_BAND
#endif

/* An input's rows by number: see head_rows. Every input type is exact in a float. */
typedef struct decoded_rows {
    int64_t width;
    float *values;
    double *norms;
} decoded_rows;

typedef struct query_summary {
    key_range keys;
    row_statistics statistics;
    score delta; /* the sum of dO * O, with the error of one made from the stored O */
} query_summary;

/* The rows of one head of one sequence, of queries or of keys. */
typedef struct head_rows {
    sequence within;
    int64_t head;
    int64_t count;
    int64_t first_number;
} head_rows;

/* Up to BAND rows of one head. */
typedef struct row_band {
    head_rows of;
    int count;
    int64_t rows[BAND];
    int64_t results[BAND]; /* where each goes among the expected rows; -1 when not sampled */
} row_band;

typedef struct gradient_job {
    const problem *subject;
    attention_sizes sizes;
    bool exact_scores;
    double scale;
    double narrowing, narrowing_floor;
    decoded_rows q, k, v, dout;
    query_summary *queries; /* by row number */
    row_band *bands;        /* of the pass in progress */
    expectation *expected;
} gradient_job;

head_rows gradient_queries_of(const gradient_job *job, const sequence *within, int64_t head);

/* Counts the keys past the sequence's length too. */
head_rows gradient_keys_of(const gradient_job *job, const sequence *within, int64_t kv_head);

/* The band's rows of `source` as `width` runs of BAND values, for the caller to free. */
double *band_columns(const decoded_rows *source, const row_band *band);

/* The BAND product sums of those columns with row `number` of `other`. */
void band_products(const double *columns, const decoded_rows *other, int64_t number,
                   double *products);

/* A query and a key that it may see. */
typedef struct pair {
    score_place place;
    int64_t query_number, key_number;
    double qk, dp; /* q.k and dO.v */
} pair;

/* Also gives the softcap's derivative. */
score pair_score(const gradient_job *job, const pair *one, score *slope);

typedef struct pair_terms {
    score p;             /* as it multiplies dO */
    score ds;            /* as it multiplies K or Q, with all of its error but delta's share */
    score dscore;        /* that without the softcap's derivative, and with delta's share */
    double delta_factor; /* dS moves by this much of delta's error */
} pair_terms;

/* `term_count` is how many terms the sums that take the results have. */
pair_terms pair_gradient(const gradient_job *job, const pair *one, int64_t term_count);

/* A weighted sum of rows, and its error. */
typedef struct row_sum {
    double values[AK_MAX_HEAD_SIZE];
    double errors[AK_MAX_HEAD_SIZE];
} row_sum;

void row_sum_add(row_sum *sum, score weight, const decoded_rows *source, int64_t number);

/* Stores `scale` times the sum as expected row `index` of an output. */
void row_sum_store(const gradient_job *job, const row_sum *sum, double scale, int slot,
                   int64_t index);

/* The third pass, when the problem has dmask. */
bool gradient_expect_mask(const gradient_job *job, const reference_params *params);

/* Tasks of system_run_parallel, one for each of the job's bands. */
void gradient_query_band(void *user, size_t index);
void gradient_key_band(void *user, size_t index);

#endif
