/* The words that the tables of cases are written in. */
#ifndef HOST_CASES_TABLES_H
#define HOST_CASES_TABLES_H

#include "cases/case.h"
#include "support/failure.h"

#include <math.h>

/* clang-format off */
/* Batch, heads, KV heads, queries, keys, head size. */
#define SHAPE(...) .shape = {__VA_ARGS__}
#define ON_SOFTWARE(...) .software_shape = {__VA_ARGS__}
#define MATRIX(rows, columns) SHAPE(1, 1, 1, rows, columns, 0)

#define SLOW .flags = CASE_SLOW
#define TIMED .flags = (CASE_SLOW | CASE_TIMED)
#define ON_REQUEST(more_flags) .flags = (CASE_SLOW | CASE_TIMED | CASE_ON_REQUEST | (more_flags))
/* For a memory checker, which is slow and must see the true end of each input. */
#define TINY(more_flags) .flags = CASE_SLOW | (more_flags), .placement.unguarded_inputs = true
#define BSHD .options.layout = LAYOUT_BSHD
#define SCALE(value) .options.scale = {true, .real = (value)}
#define LENGTHS(...) {(const int32_t[]){__VA_ARGS__}, COUNT_OF(((const int32_t[]){__VA_ARGS__}))}
#define RESIZE(slot, axis, by) .misshape = {slot, axis, .growth = (by)}
#define STRETCH(slot, axis) .misshape = {slot, axis, .doubles_stride = true}

#define NORMAL(mean, deviation) {.kind = PATTERN_NORMAL, .a = (mean), .b = (deviation)}
#define ALL(value) {.kind = PATTERN_CONSTANT, .a = (value)}
#define LINEAR(its_kind, first, second) {.kind = PATTERN_##its_kind, .a = (first), .b = (second)}
#define ROW_NUMBERS(first) LINEAR(ROW_SLOPE, first, 1)
#define AT_ROW(row, there, elsewhere) {.kind = PATTERN_ROW, .index = (row), .a = (there), .b = (elsewhere)}
#define AT_COLUMN(column, there, elsewhere) {.kind = PATTERN_COLUMN, .index = (column), .a = (there), .b = (elsewhere)}
#define BAND(width, inside, outside) {.kind = PATTERN_BAND, .index = (width), .a = (inside), .b = (outside)}
/* With 130 columns, the first row of a tile sees one key of a step, and in the second matrix so
 * does the last row. */
#define STAGGERED_BANDS(inside, outside) {.kind = PATTERN_BANDS, .index = 130, .a = (inside), .b = (outside)}
#define MATRIX_IS(...) {.kind = PATTERN_MATRIX, .list = (const double[]){__VA_ARGS__}}
#define ROWS_ARE(...) {.kind = PATTERN_LISTED, .list = (const double[]){__VA_ARGS__}, \
                       .index = COUNT_OF(((const double[]){__VA_ARGS__}))}

#define SUITE(its_name, rows) {.name = (its_name), .cases = (rows), .count = COUNT_OF(rows)}
/* clang-format on */

#endif
