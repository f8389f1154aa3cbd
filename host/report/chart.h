/* Charts in inline SVG. Their colours are the classes of the page's style sheet. */
#ifndef HOST_REPORT_CHART_H
#define HOST_REPORT_CHART_H

#include "report/json.h"
#include "support/text.h"

/* Each adds nothing when the report has nothing for it to show. */

/* The time of each of a device's cases beside its baseline's. */
void chart_add_speedups(text *page, const cJSON *report, const cJSON *device);

/* A device's ceilings, and its cases by operations a byte and operations a second. */
void chart_add_roofline(text *page, const cJSON *report, const cJSON *device);

/* The time for each token of one phase of a model, against depth, for each cache type. */
void chart_add_depths(text *page, const cJSON *device, const char *phase, const char *heading);

#endif
