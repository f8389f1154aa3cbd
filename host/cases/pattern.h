/* The contents of inputs, and closed-form answers, as data. */
#ifndef HOST_CASES_PATTERN_H
#define HOST_CASES_PATTERN_H

#include "tensor/array.h"

typedef enum pattern_kind {
    PATTERN_UNSET,         /* an input: standard normal; an answer: none */
    PATTERN_NORMAL,        /* mean a, deviation b */
    PATTERN_NEEDLES,       /* each query points at one key, and is a (default 3) times that key */
    PATTERN_BOOLEAN_MASK,  /* hides scattered keys, leading tiles and whole rows */
    PATTERN_ADDITIVE_MASK, /* the same, with normal values elsewhere */
    PATTERN_CONSTANT,      /* a */
    PATTERN_ROW_STEPS,     /* a + floor(row / b) */
    PATTERN_ROW_SLOPE,     /* a + b * row */
    PATTERN_HEAD_STEPS,    /* a + floor(head / b) */
    PATTERN_ROUND_SLOPE,   /* a + b * round */
    PATTERN_ROW,           /* the rest give a at their place and b elsewhere; this at row `index` */
    PATTERN_COLUMN,        /* column `index` */
    PATTERN_CORNER,        /* the last column of the first row */
    PATTERN_DIAGONAL,
    PATTERN_BAND,     /* the `index` columns that end at the diagonal */
    PATTERN_BANDS,    /* the same, but `index - 1` columns further right in each later matrix */
    PATTERN_TRIANGLE, /* up to `index` columns right of the diagonal */
    PATTERN_STRIPES, /* one in 16 stripes of `index` columns, a little further left in some rows and
                        matrices */
    PATTERN_MATRIX,  /* `list` holds every element, row by row */
    PATTERN_LISTED   /* `list` holds pairs of a row and its value; other rows are NaN */
} pattern_kind;

typedef struct pattern {
    pattern_kind kind;
    double a, b;
    int64_t index; /* of a row or a column; for PATTERN_LISTED, the count of numbers in `list` */
    const double *list;
} pattern;

/* Which row a pattern is asked for. */
typedef struct row_place {
    int64_t head, row, width; /* pattern_fill counts every matrix as a head */
    int round;
    uint64_t key; /* of the row's own random stream */
} row_place;

void pattern_row(const pattern *source, const row_place *place, double *values);

/* Allocates `target` and fills it, on every core. Rows count along its last axis but one. */
bool pattern_fill(const pattern *source, uint64_t key, array *target);

#endif
