#include "cases/pattern.h"

#include "support/failure.h"
#include "support/random.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

enum {
    TASK_ELEMENTS = 1 << 16
};

static bool random_mask_hides(const row_place *place, int64_t column)
{
    bool whole_row = place->row % 11 == 3;
    bool leading_tiles = place->row % 5 == 1 && column < place->width * 3 / 4;
    return whole_row || leading_tiles || random_uniform(~place->key, (uint64_t)column) < 0.3;
}

static double listed_value(const pattern *source, int64_t row)
{
    for (int64_t pair = 0; pair < source->index; pair += 2) {
        if (source->list[pair] == (double)row) {
            return source->list[pair + 1];
        }
    }
    return NAN;
}

static double either(const pattern *source, bool first)
{
    return first ? source->a : source->b;
}

static double in_band(const pattern *source, int64_t last_column, int64_t column)
{
    return either(source, column <= last_column && last_column - column < source->index);
}

static double element(const pattern *source, const row_place *place, int64_t column, double normal)
{
    switch (source->kind) {
    case PATTERN_NORMAL:
        return source->a + source->b * normal;
    case PATTERN_BOOLEAN_MASK:
        return !random_mask_hides(place, column);
    case PATTERN_ADDITIVE_MASK:
        return random_mask_hides(place, column) ? -INFINITY : 2 * normal;
    case PATTERN_CONSTANT:
        return source->a;
    case PATTERN_ROW_STEPS:
        return source->a + floor((double)place->row / source->b);
    case PATTERN_ROW_SLOPE:
        return source->a + source->b * (double)place->row;
    case PATTERN_HEAD_STEPS:
        return source->a + floor((double)place->head / source->b);
    case PATTERN_ROUND_SLOPE:
        return source->a + source->b * place->round;
    case PATTERN_ROW:
        return either(source, place->row == source->index);
    case PATTERN_COLUMN:
        return either(source, column == source->index);
    case PATTERN_CORNER:
        return either(source, place->row == 0 && column == place->width - 1);
    case PATTERN_DIAGONAL:
        return either(source, place->row == column);
    case PATTERN_BAND:
        return in_band(source, place->row, column);
    case PATTERN_BANDS:
        return in_band(source, place->row + place->head * (source->index - 1), column);
    case PATTERN_TRIANGLE:
        return column <= place->row + source->index ? source->a : source->b;
    case PATTERN_STRIPES:
        return ((column + place->row % 7) / source->index + place->head) % 16 == 3 ? source->a
                                                                                   : source->b;
    case PATTERN_MATRIX:
        return source->list[place->row * place->width + column];
    case PATTERN_LISTED:
        return listed_value(source, place->row);
    default:
        return normal;
    }
}

void pattern_row(const pattern *source, const row_place *place, double *values)
{
    bool is_random = source->kind < PATTERN_CONSTANT;
    if (is_random) {
        random_normals(place->key, place->width, values);
    }
    for (int64_t column = 0; column < place->width; column++) {
        values[column] = element(source, place, column, is_random ? values[column] : 0);
    }
}

typedef struct fill_job {
    const pattern *source;
    uint64_t key;
    array *target;
    int64_t task_rows;
} fill_job;

static void fill_rows(void *user, size_t task)
{
    const fill_job *job = user;
    array *target = job->target;
    int64_t width = array_width(target);
    int64_t rows_per_matrix = target->rank > 1 ? target->sizes[target->rank - 2] : 1;
    int64_t first = (int64_t)task * job->task_rows;
    double *values = allocate((size_t)width, sizeof *values);
    for (int64_t row = first; row < first + job->task_rows && row < array_row_count(target);
         row++) {
        row_place place = {.head = row / rows_per_matrix,
                           .row = row % rows_per_matrix,
                           .width = width,
                           .key = random_bits(job->key, (uint64_t)row)};
        pattern_row(job->source, &place, values);
        array_store(target, array_row_offset(target, row), width, values);
    }
    free(values);
}

bool pattern_fill(const pattern *source, uint64_t key, array *target)
{
    if (!array_allocate(target)) {
        return false;
    }
    fill_job job = {source, key, target, TASK_ELEMENTS / (array_width(target) + 1) + 1};
    system_run_parallel((size_t)(array_row_count(target) / job.task_rows) + 1, fill_rows, &job);
    return true;
}
