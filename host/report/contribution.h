/* What `attnkit contribute` makes of the reports of its steps. */
#ifndef HOST_REPORT_CONTRIBUTION_H
#define HOST_REPORT_CONTRIBUTION_H

#include "report/json.h"

/* Adds "devices_json": an entry for each device that a step of `report` timed. `tuned` is the
 * tuning file that the steps left, or NULL. */
void contribution_add_entries(cJSON *report, const cJSON *tuned);

/* Takes out every path, and each mention of `folder`, which may be a relative one or NULL. */
void contribution_remove_paths(cJSON *item, const char *folder);

#endif
