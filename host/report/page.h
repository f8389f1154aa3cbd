/* One self-contained HTML page, with no script, for the JSON report of `check`, `bench` or `model`.
 */
#ifndef HOST_REPORT_PAGE_H
#define HOST_REPORT_PAGE_H

#include "report/json.h"
#include "support/text.h"

void page_render(const cJSON *report, text *page);

/* Writes atomically. */
bool page_write(const cJSON *report, const char *path);

#endif
