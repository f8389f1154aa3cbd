/* A table of text, for a terminal or for a page. */
#ifndef HOST_REPORT_TABLE_H
#define HOST_REPORT_TABLE_H

#include "support/text.h"

typedef struct table {
    char alignments[32]; /* 'l' or 'r' for each column */
    text *cells;         /* row by row; the first row holds the headings */
    size_t cell_count;
} table;

/* `headings` are separated by '|'. */
table table_create(const char *alignments, const char *headings);

/* The next cell, to be added to before another is asked for. */
text *table_next_cell(table *grid);

/* A number that is not finite is shown as "-". */
void table_add_figure(table *grid, double value, const char *unit);
void table_add_percent(table *grid, double share);
void table_add_text(table *grid, const char *value);

/* These free the table. One without rows adds nothing. */
void table_finish_plain(table *grid, text *out);
void table_finish_html(table *grid, text *out);

/* Three digits, or all of a larger whole number, and never an exponent. "-" when not finite. */
void text_add_figure(text *out, double value);

typedef struct size_text {
    char string[32];
} size_text;

/* Such as "1.5 GiB". */
size_text format_size(double bytes);

#endif
