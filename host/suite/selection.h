/* Which cases a command runs. */
#ifndef HOST_SUITE_SELECTION_H
#define HOST_SUITE_SELECTION_H

#include "cases/case.h"
#include "support/text.h"

typedef struct selection_rules {
    const char *suites;        /* comma-separated names */
    const char *filter;        /* a glob over "suite/case" */
    bool full;                 /* also implied by either of the above */
    bool full_size;            /* software devices run what GPUs do */
    bool names_variant;        /* every device is then to run it */
    const test_case *own_case; /* the user's, in place of the tables */
} selection_rules;

typedef struct selected_case {
    char name[96]; /* "suite/case" */
    const test_case *row;
    bool is_shared; /* among software devices; see sharing.h */
} selected_case;

typedef struct selection {
    selected_case *cases;
    size_t count;
    bool is_quick;
    test_case *changed_rows; /* what the cases point to, if not the tables */
} selection;

/* Fails on an unknown suite. The selection may be empty. */
bool selection_create(selection *chosen, const selection_rules *rules);
void selection_free(selection *chosen);

/* The case as a GPU or a software device runs it. */
test_case case_sized_for(const test_case *row, bool software);
bool case_is_left_out(const test_case *row, bool software);
bool case_is_reduced(const test_case *row, bool software);

/* The sizes that a software device runs in place of those in a reduced case's name. */
void case_add_reduced_sizes(text *out, const test_case *row);

#endif
