#include "report/table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

table table_create(const char *alignments, const char *headings)
{
    table grid = {0};
    (void)snprintf(grid.alignments, sizeof grid.alignments, "%s", alignments);
    for (size_t column = 0; grid.alignments[column]; column++) {
        size_t length = strcspn(headings, "|");
        text_add(table_next_cell(&grid), "%.*s", (int)length, headings);
        headings += length + (headings[length] != '\0');
    }
    return grid;
}

text *table_next_cell(table *grid)
{
    grid->cells = reallocate(grid->cells, grid->cell_count + 1, sizeof *grid->cells);
    grid->cells[grid->cell_count] = (text){0};
    return &grid->cells[grid->cell_count++];
}

void text_add_figure(text *out, double value)
{
    if (!isfinite(value)) {
        text_add(out, "-");
        return;
    }
    double decimals = value == 0 ? 0 : 2 - floor(log10(fabs(value)));
    text_add(out, "%.*f", (int)fmin(fmax(decimals, 0), 9), value);
}

void table_add_figure(table *grid, double value, const char *unit)
{
    text *cell = table_next_cell(grid);
    text_add_figure(cell, value);
    text_add(cell, "%s", isfinite(value) ? unit : "");
}

void table_add_percent(table *grid, double share)
{
    if (isfinite(share)) {
        text_add(table_next_cell(grid), "%.1f%%", 100 * share);
    } else {
        table_add_text(grid, "-");
    }
}

void table_add_text(table *grid, const char *value)
{
    text_add(table_next_cell(grid), "%s", value);
}

static void table_free(table *grid)
{
    for (size_t index = 0; index < grid->cell_count; index++) {
        text_free(&grid->cells[index]);
    }
    free(grid->cells);
    *grid = (table){0};
}

void table_finish_plain(table *grid, text *out)
{
    size_t columns = strlen(grid->alignments);
    size_t *widths = allocate(columns, sizeof *widths);
    for (size_t index = 0; index < grid->cell_count; index++) {
        size_t *width = &widths[index % columns];
        *width = grid->cells[index].length > *width ? grid->cells[index].length : *width;
    }
    for (size_t index = 0; index < grid->cell_count && grid->cell_count > columns; index++) {
        size_t column = index % columns;
        bool is_last = column + 1 == columns;
        int width = (int)widths[column];
        int left_width = is_last ? 0 : -width;
        text_add(out, "  %*s%s", grid->alignments[column] == 'r' ? width : left_width,
                 text_string(&grid->cells[index]), is_last ? "\n" : "");
    }
    free(widths);
    table_free(grid);
}

void table_finish_html(table *grid, text *out)
{
    size_t columns = strlen(grid->alignments);
    if (grid->cell_count > columns) {
        text_add(out, "<div class=\"wide\"><table>\n");
        for (size_t index = 0; index < grid->cell_count; index++) {
            size_t column = index % columns;
            const char *tag = index < columns ? "th" : "td";
            text_add(out, "%s<%s class=\"%c\">", column == 0 ? "<tr>" : "", tag,
                     grid->alignments[column]);
            text_add_markup(out, text_string(&grid->cells[index]));
            text_add(out, "</%s>%s", tag, column + 1 == columns ? "</tr>\n" : "");
        }
        text_add(out, "</table></div>\n");
    }
    table_free(grid);
}

size_text format_size(double bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    double amount = bytes / 1024;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++) {
        amount /= 1024;
    }
    size_text out;
    (void)snprintf(out.string, sizeof out.string, "%.1f %s", amount, units[unit]);
    return out;
}
