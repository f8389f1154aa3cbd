/* The words that the tables of cases are written in.
 *
 * A compilation costs far more than a small case, so the quick selection keeps to few combinations
 * of types, head sizes, mask type, softcap, ALiBi and page size, and of those only f16 with heads
 * of 64 has calls of 16 queries or fewer. A case that needs another program is marked SLOW. */
#ifndef HOST_CASES_TABLES_H
#define HOST_CASES_TABLES_H

#include "cases/case.h"
#include "support/failure.h"

#include <math.h>

extern const case_suite forward_suite, features_suite, softmax_suite, edges_suite, decode_suite,
    prefill_suite, guards_suite;
extern const case_suite backward_suite, packed_suite, window_suite, variations_suite;
extern const case_suite matmul_suite;
extern const case_suite linear_suite, cross_entropy_suite, sample_suite, training_suite;

/* clang-format off */
#define LINEAR_ATTENTION(its_name, ...) {.name = its_name, .builder = &linear_builder, __VA_ARGS__}
#define CROSS_ENTROPY(its_name, ...) {.name = its_name, .builder = &cross_entropy_builder, __VA_ARGS__}
#define SAMPLE(its_name, ...) {.name = its_name, .builder = &sample_builder, __VA_ARGS__}
#define ATTENTION(its_name, ...) {.name = its_name, .builder = &attention_builder, __VA_ARGS__}
#define BACKWARD(its_name, ...) {.name = its_name, .builder = &attention_backward_builder, __VA_ARGS__}
#define SOFTMAX(its_name, ...) {.name = its_name, .builder = &softmax_builder, __VA_ARGS__}
#define LOG_SOFTMAX(its_name, ...) {.name = its_name, .builder = &log_softmax_builder, __VA_ARGS__}

/* Batch, heads, KV heads, queries, keys, head size. */
#define SHAPE(...) .shape = {__VA_ARGS__}
#define ON_SOFTWARE(...) .software_shape = {__VA_ARGS__}
#define ONE_HEAD(queries, keys) SHAPE(1, 1, 1, queries, keys, 64)
#define MATRIX(rows, columns) SHAPE(1, 1, 1, rows, columns, 0)
#define PACKED(heads, kv_heads, size) SHAPE(0, heads, kv_heads, 0, 0, size), .options.layout = LAYOUT_THD

#define SLOW .flags = CASE_SLOW
#define TIMED .flags = (CASE_SLOW | CASE_TIMED)
#define ON_REQUEST(more_flags) .flags = (CASE_SLOW | CASE_TIMED | CASE_ON_REQUEST | (more_flags))
/* For a memory checker, which is slow and must see the true end of each input. */
#define TINY(more_flags) .flags = CASE_SLOW | (more_flags), .placement.unguarded_inputs = true
#define CAUSAL .options.causal = true
#define BSHD .options.layout = LAYOUT_BSHD
#define OFFSET(value) .options.offset = {true, value}
#define WINDOW(left, right) .options.window_left = {true, left}, .options.window_right = {true, right}
#define SCALE(value) .options.scale = {true, value}
#define SOFTCAP(value) .options.softcap = (value)
#define KV_LEN(value) .options.kv_len = {true, value}
#define LENGTHS(...) {(const int32_t[]){__VA_ARGS__}, COUNT_OF(((const int32_t[]){__VA_ARGS__}))}

#define IN(tensor) (1U << ATTENTION_##tensor)
#define JUNK(its_slots, from, to) .junk = {(its_slots), (from), (to)}
/* No query sees these keys, so no kind of junk there changes a bit. */
#define UNSEEN_JUNK(from, to, more_flags) JUNK(IN(K) | IN(V), from, to), .rounds = 3, .flags = CASE_SAME_BITS | (more_flags)

#define NEEDLES .q = {.kind = PATTERN_NEEDLES}
/* A key that takes all the weight has no dS, so these take about half: gain * sqrt(D) = log(keys). */
#define HALF_NEEDLES(gain) .q = {.kind = PATTERN_NEEDLES, .a = (gain)}
#define NORMAL(mean, deviation) {.kind = PATTERN_NORMAL, .a = (mean), .b = (deviation)}
#define ALL(value) {.kind = PATTERN_CONSTANT, .a = (value)}
#define LINEAR(its_kind, first, second) {.kind = PATTERN_##its_kind, .a = (first), .b = (second)}
#define ROW_NUMBERS(first) LINEAR(ROW_SLOPE, first, 1)
#define AT_ROW(row, there, elsewhere) {.kind = PATTERN_ROW, .index = (row), .a = (there), .b = (elsewhere)}
#define AT_COLUMN(column, there, elsewhere) \
    {.kind = PATTERN_COLUMN, .index = (column), .a = (there), .b = (elsewhere)}
#define BAND(width, inside, outside) {.kind = PATTERN_BAND, .index = (width), .a = (inside), .b = (outside)}
/* With 130 columns, the first row of a tile sees one key of a step, and in the second matrix so does
 * the last row. */
#define STAGGERED_BANDS(inside, outside) {.kind = PATTERN_BANDS, .index = 130, .a = (inside), .b = (outside)}
/* Windows that leave a step one key short of being plain, and that reach one key into a step. */
#define AROUND_A_STEP(row) row(126), row(129)
#define MATRIX_IS(...) {.kind = PATTERN_MATRIX, .list = (const double[]){__VA_ARGS__}}
#define ROWS_ARE(...) {.kind = PATTERN_LISTED, .list = (const double[]){__VA_ARGS__}, \
                       .index = COUNT_OF(((const double[]){__VA_ARGS__}))}
/* clang-format on */

#endif
