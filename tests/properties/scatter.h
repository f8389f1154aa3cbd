/* Gives a case's tensors random strides, broadcasts and offsets, each its own. */
#ifndef TESTS_PROPERTIES_SCATTER_H
#define TESTS_PROPERTIES_SCATTER_H

#include "cases/case.h"
#include "support/dice.h"

/* Must not be moved. */
typedef struct scattered_case {
    test_case row;        /* the one to prepare */
    case_builder builder; /* lays the tensors out around the work of `plain` */
    const case_builder *plain;
    dice layout;
} scattered_case;

void scatter_case(const test_case *row, dice *source, scattered_case *scattered);

#endif
