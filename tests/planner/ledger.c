#include "planner/planner.h"

#include <inttypes.h>
#include <stdlib.h>

bool ledger_add(ledger *written, patch part)
{
    if (part.row_count == 0 || part.column_count == 0) {
        return true;
    }
    REQUIRE(part.first_row + part.row_count <= written->row_count);
    REQUIRE(part.first_column + part.column_count <= written->column_count);
    if ((written->count & (written->count - 1)) == 0) {
        written->patches = reallocate(written->patches, 2 * written->count + 1, sizeof part);
    }
    written->patches[written->count++] = part;
    return true;
}

static int by_first_row(const void *first, const void *second)
{
    uint64_t one = ((const patch *)first)->first_row;
    uint64_t other = ((const patch *)second)->first_row;
    return (one > other) - (one < other);
}

static bool check_sorted(const ledger *written, bool is_whole)
{
    uint64_t area = 0;
    for (size_t index = 0; index < written->count; index++) {
        const patch *part = &written->patches[index];
        area += part->row_count * part->column_count;
        for (const patch *later = part + 1; later < written->patches + written->count &&
                                            later->first_row < part->first_row + part->row_count;
             later++) {
            if (later->first_column < part->first_column + part->column_count &&
                part->first_column < later->first_column + later->column_count) {
                return FAIL("row %" PRIu64 " is written twice", later->first_row);
            }
        }
    }
    uint64_t size = written->row_count * written->column_count;
    return !is_whole || area == size ||
           FAIL("%" PRIu64 " of %" PRIu64 " places are written", area, size);
}

bool ledger_close(ledger *written, bool is_whole)
{
    if (written->count > 0) {
        qsort(written->patches, written->count, sizeof(patch), by_first_row);
    }
    bool is_right = check_sorted(written, is_whole);
    free(written->patches);
    *written = (ledger){0};
    return is_right;
}
