/* The usual mistakes in a tiled softmax. No option describes them, so a faulty kernel is imitated,
 * and its results take the place of the reference's. */
#include "ops/attention/reference_score.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

enum {
    STALE_SUM = 1 << 0, /* not rescaled when the maximum grows */
    STALE_OUT = 1 << 1,
    NARROW_SUM = 1 << 2, /* rounded to 16 bits after each tile */
    NARROW_OUT = 1 << 3,
    NARROW_WEIGHTS = 1 << 4,
    NARROW_IS_BF16 = 1 << 5,
    HIGH_ROWS_FAIL = 1 << 6, /* where an exponential of the bare scores overflows */
    LOW_ROWS_FAIL = 1 << 7,
    HIDES_NAN = 1 << 8,
    MAY_ROUND_OTHERWISE = 1 << 9,
    FAULT_BITS = 10 /* the size of a tile lies above them */
};

static const double exp_overflow = 88.72;
static const double exp_underflow = -103.9;

/* Of so many imitations, one would explain fewer by chance. */
static const int64_t least_rounding_errors = 3;

/* There are many imitations to screen, and each costs more than the reference. */
static const double screening_share = 1.0 / 16;

typedef struct imitation {
    const problem *subject;
    expected_rows *rows;
    unsigned faults;
    int64_t tile;
    ak_dtype narrow;
    double empty_row;
} imitation;

typedef struct row_state {
    double maximum, sum;
    double out[AK_MAX_HEAD_SIZE];
    double magnitude[AK_MAX_HEAD_SIZE], right_magnitude[AK_MAX_HEAD_SIZE], right_sum;
    double peak[AK_MAX_HEAD_SIZE];
} row_state;

static void load_key(const problem *subject, int slot, const score_place *place, double *values)
{
    attention_sizes sizes = attention_sizes_of(subject);
    int64_t kv_head = place->head / (sizes.head_count / sizes.kv_head_count);
    array_load(&subject->tensors[slot],
               attention_key_offset(subject, slot, place->within, kv_head, place->key),
               array_width(&subject->tensors[slot]), values);
}

static double *score_row(const problem *subject, score_place place, key_range keys)
{
    const array *q = &subject->tensors[ATTENTION_Q];
    double query[AK_MAX_HEAD_SIZE];
    double key[AK_MAX_HEAD_SIZE];
    double *scores = allocate((size_t)keys.end, sizeof *scores);
    int64_t width = array_width(q);
    array_load(q,
               attention_query_offset(subject, ATTENTION_Q, place.within, place.head, place.query),
               width, query);
    for (place.key = keys.first; place.key < keys.end; place.key++) {
        score product = {0};
        load_key(subject, ATTENTION_K, &place, key);
        for (int64_t column = 0; column < width; column++) {
            product.value += query[column] * key[column];
        }
        product.value *= attention_scale(subject);
        scores[place.key] =
            attention_bias_score(subject, &place, attention_cap_score(subject, product)).value;
    }
    return scores;
}

static double narrowed(const imitation *job, unsigned fault, double value)
{
    return job->faults & fault ? element_round(job->narrow, value) : value;
}

static void add_tile(const imitation *job, score_place place, key_range keys, const double *scores,
                     row_state *row)
{
    int64_t width = job->rows->width;
    double before = row->maximum;
    for (int64_t key = keys.first; key < keys.end; key++) {
        row->maximum = fmax(row->maximum, scores[key]);
    }
    double rescale = row->maximum == before ? 1 : exp(before - row->maximum);
    row->sum *= job->faults & STALE_SUM ? 1 : rescale;
    row->right_sum *= rescale;
    for (int64_t column = 0; column < width; column++) {
        row->out[column] *= job->faults & STALE_OUT ? 1 : rescale;
        row->magnitude[column] *= job->faults & STALE_OUT ? 1 : rescale;
        row->right_magnitude[column] *= rescale;
        row->peak[column] *= rescale;
    }
    double value[AK_MAX_HEAD_SIZE];
    for (place.key = keys.first; place.key < keys.end; place.key++) {
        if (scores[place.key] == -INFINITY) {
            continue;
        }
        double weight = exp(scores[place.key] - row->maximum);
        row->sum += weight;
        row->right_sum += weight;
        weight = narrowed(job, NARROW_WEIGHTS, weight);
        load_key(job->subject, ATTENTION_V, &place, value);
        for (int64_t column = 0; column < width; column++) {
            row->out[column] += weight * value[column];
            row->magnitude[column] += weight * fabs(value[column]);
            row->right_magnitude[column] += weight * fabs(value[column]);
        }
    }
    row->sum = narrowed(job, NARROW_SUM, row->sum);
    for (int64_t column = 0; column < width; column++) {
        row->out[column] = narrowed(job, NARROW_OUT, row->out[column]);
        row->peak[column] = fmax(row->peak[column], fabs(row->out[column]));
    }
}

static void store_row(const imitation *job, const row_state *row, double *values, float *limits)
{
    bool fails = ((job->faults & HIGH_ROWS_FAIL) && row->maximum + log(row->sum) > exp_overflow) ||
                 ((job->faults & LOW_ROWS_FAIL) && row->maximum < exp_underflow);
    for (int64_t column = 0; column < job->rows->width; column++) {
        double value = row->out[column] / row->sum;
        double growth =
            row->magnitude[column] / row->sum / (row->right_magnitude[column] / row->right_sum);
        limits[column] *= (float)fmax(growth, 1);
        if ((job->faults & MAY_ROUND_OTHERWISE) && isfinite(value)) {
            /* One rounding may have fallen the other way. */
            limits[column] += (float)(element_spacing(job->narrow, row->peak[column]) / row->sum);
        }
        /* NaN in a row without keys is another mistake, and must not be taken for this one. */
        values[column] = row->maximum == -INFINITY   ? job->empty_row
                         : fails || !isfinite(value) ? 0
                                                     : value;
    }
}

static void imitate_row(void *user, size_t index)
{
    const imitation *job = user;
    const problem *subject = job->subject;
    int64_t indices[AK_MAX_RANK];
    array_locate(&subject->tensors[ATTENTION_OUT], job->rows->offsets[index], indices);
    sequence within = attention_sequence(subject, indices[0]);
    score_place place = {&within, indices[1], indices[2], 0};
    key_range keys = attention_visible_keys(subject, &within, place.query);
    double *scores = score_row(subject, place, keys);
    row_state *row = allocate(1, sizeof *row);
    row->maximum = attention_sink(subject, place.head);
    row->sum = row->right_sum = row->maximum > -INFINITY;
    for (int64_t first = keys.first, end = 0; first < keys.end; first = end) {
        end = (first / job->tile + 1) * job->tile;
        add_tile(job, place, (key_range){first, end < keys.end ? end : keys.end}, scores, row);
    }
    int64_t start = (int64_t)index * job->rows->width;
    store_row(job, row, job->rows->values + start, job->rows->limits + start);
    free(row);
    free(scores);
}

static bool imitate(const problem *subject, const reference_params *params, expectation *expected)
{
    reference_params fewer = *params;
    fewer.work_budget *= screening_share;
    unsigned code = (unsigned)subject->options.own[ATTENTION_IMITATED].whole;
    imitation job = {subject,
                     &expected->outputs[ATTENTION_OUT],
                     code,
                     code >> FAULT_BITS,
                     code & NARROW_IS_BF16 ? AK_BF16 : AK_F16,
                     code & HIDES_NAN ? NAN : 0};
    if (!(subject->operation->forward ? reference_attention_backward
                                      : reference_attention)(subject, &fewer, expected)) {
        return false;
    }
    system_run_parallel((size_t)job.rows->count, imitate_row, &job);
    return true;
}

/* The imitation writes 0 for what is not finite, and so must the result. */
static bool start_imitating(suspicion *idea, unsigned faults, int64_t tile)
{
    static operation forward, backward;
    problem *subject = &idea->changed.subject;
    array *out = &idea->changed.results[ATTENTION_OUT];
    if (idea->slot != ATTENTION_OUT || subject->options.layout == LAYOUT_THD ||
        (idea->evidence->nonfinite_count > 0 && !submission_own(&idea->changed, out, out->dtype))) {
        return false;
    }
    for (int64_t row = 0; idea->evidence->nonfinite_count > 0 && row < array_row_count(out);
         row++) {
        int64_t start = array_row_offset(out, row);
        for (int64_t offset = start; offset < start + array_width(out); offset++) {
            array_set(out, offset, isfinite(array_get(out, offset)) ? array_get(out, offset) : 0);
        }
    }
    faults |= idea->evidence->nonfinite_count > 0 ? HIDES_NAN : 0;
    forward = attention_operation;
    backward = attention_backward_operation;
    forward.reference = backward.reference = imitate;
    backward.forward = &forward;
    subject->operation = subject->operation->forward ? &backward : &forward;
    subject->options.own[ATTENTION_IMITATED].whole = (int32_t)(faults | tile << FAULT_BITS);
    return true;
}

static bool has_several(const suspicion *idea, int64_t tile)
{
    return tile < attention_sizes_of(&idea->changed.subject).kv_capacity;
}

bool attention_skip_rescale(suspicion *idea, int variant)
{
    static const char *const subjects[] = {"the running sum is", "the accumulator is",
                                           "the accumulator and the running sum are"};
    int64_t tile = variant < 3 ? 1 : INT64_C(4) << variant / 3;
    return has_several(idea, tile) && start_imitating(idea, (unsigned)variant % 3 + 1, tile) &&
           FAULT(idea,
                 "a missing rescale: %s not multiplied by exp(old maximum - new maximum) between "
                 "tiles of %d key%s",
                 subjects[variant % 3], (int)tile, tile > 1 ? "s" : "");
}

bool attention_lose_maximum(suspicion *idea, int variant)
{
    if (!start_imitating(idea, LOW_ROWS_FAIL | (variant ? HIGH_ROWS_FAIL : 0), AK_MAX_HEAD_SIZE)) {
        return false;
    }
    return variant ? FAULT(idea, "no maximum is subtracted before the exponential, which "
                                 "overflows; or the scores overflow their type")
                   : FAULT(idea, "the maximum starts at 0 instead of -infinity, or none is "
                                 "subtracted: rows of very negative scores vanish");
}

bool attention_narrow_accumulator(suspicion *idea, int variant)
{
    static const unsigned kinds[] = {NARROW_OUT, NARROW_OUT | NARROW_WEIGHTS, NARROW_SUM,
                                     NARROW_OUT | NARROW_SUM,
                                     NARROW_OUT | NARROW_SUM | NARROW_WEIGHTS};
    static const int64_t tiles[] = {1, 8, 16, 32, 64, 128};
    _Static_assert(ACCUMULATOR_MISTAKES == 2 * COUNT_OF(kinds) * COUNT_OF(tiles),
                   "every pair is tried");
    bool is_bf16 = variant % 2;
    unsigned faults = kinds[(size_t)variant / 2 % COUNT_OF(kinds)] | (is_bf16 ? NARROW_IS_BF16 : 0);
    /* That allowance must not by itself explain the errors. */
    faults |= (faults & NARROW_OUT) && idea->evidence->worst_fraction > 2 ? MAY_ROUND_OTHERWISE : 0;
    int64_t tile = tiles[(size_t)variant / 2 / COUNT_OF(kinds)];
    return idea->evidence->wrong_count >= least_rounding_errors &&
           idea->changed.subject.tensors[ATTENTION_Q].dtype != (is_bf16 ? AK_F16 : AK_BF16) &&
           has_several(idea, 2 * tile) && start_imitating(idea, faults, tile) &&
           FAULT(idea, "a 16-bit accumulator: %s is summed in %s, and must be summed in f32",
                 faults & NARROW_OUT ? "the output" : "the softmax's denominator",
                 is_bf16 ? "bf16" : "f16");
}

bool attention_scale_early(suspicion *idea, int variant)
{
    problem *subject = &idea->changed.subject;
    int slot = variant < 2 ? ATTENTION_Q : ATTENTION_K;
    array *operand = &subject->tensors[slot];
    double scale = attention_scale(subject);
    float factor = (float)(variant % 2 ? scale : scale * LOG2_OF_E);
    if ((operand->dtype != AK_F16 && operand->dtype != AK_BF16) || !isnormal(factor) ||
        !submission_own(&idea->changed, operand, operand->dtype)) {
        return false;
    }
    for (int64_t row = 0; row < array_row_count(operand); row++) {
        int64_t start = array_row_offset(operand, row);
        for (int64_t offset = start; offset < start + array_width(operand); offset++) {
            array_set(operand, offset, (float)array_get(operand, offset) * factor);
        }
    }
    subject->options.scale = (option_value){true, .real = (float)(scale / factor)};
    idea->changed.factors[ATTENTION_DQ + slot - ATTENTION_Q] *= factor;
    return FAULT(idea, "%s is scaled and rounded to %s before the product",
                 attention_slots[slot].name, element_type_of(operand->dtype)->name);
}

/* Keys of zeros score 0 and add no value, as a sink does. */
bool attention_unmask_tail(suspicion *idea, int variant)
{
    problem *subject = &idea->changed.subject;
    attention_sizes sizes = attention_sizes_of(subject);
    int64_t tile = INT64_C(8) << variant;
    int64_t padding = (tile - sizes.kv_capacity % tile) % tile;
    array *sinks = &subject->tensors[ATTENTION_SINKS];
    if (padding == 0 || (variant > 0 && padding < tile / 2) || sinks->dtype ||
        subject->operation->forward || idea->slot != ATTENTION_OUT ||
        !array_define(sinks, AK_F32, 1, &sizes.head_count, 0)) {
        return false;
    }
    array blank = *sinks;
    bool copied = array_allocate(&blank);
    *sinks = blank;
    copied = copied && submission_own(&idea->changed, sinks, AK_F32);
    array_free(&blank);
    for (int64_t head = 0; copied && head < sizes.head_count; head++) {
        array_set(sinks, head, log((double)padding));
    }
    return copied && FAULT(idea,
                           "an unmasked last tile: %d keys of padding take part in the softmax, "
                           "with a score of 0",
                           (int)padding);
}
