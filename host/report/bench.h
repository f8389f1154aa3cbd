/* The results of `bench` and `tune`. The JSON report is the record, and what people read is made
 * from it, so the two cannot disagree. */
#ifndef HOST_REPORT_BENCH_H
#define HOST_REPORT_BENCH_H

#include "bench/bench.h"
#include "bench/tune.h"
#include "report/json.h"
#include "report/table.h"

/* Add to the report's "devices" and "cases", and for a tuning its "classes". */
void bench_add_to_report(cJSON *report, const device_bench *bench, const char *program,
                         const char *rerun_arguments);
void tuning_add_to_report(cJSON *report, const device_tuning *tuning);

/* Whether an item of "cases" or "classes" belongs to an item of "devices". */
bool report_item_is_on(const cJSON *item, const cJSON *device);

/* The name at `key`, and the sizes that ran where they are not the name's. */
void report_add_case_name(text *out, const cJSON *item, const char *key);

/* "?" for a time or a ceiling that is too noisy to quote, and else "". */
const char *report_doubt_of(const cJSON *timed);

/* The parts of one device's results. A list has one sentence a line. */
void bench_list_facts(const cJSON *device, text *lines);
table bench_speed_table(const cJSON *report, const cJSON *device);
table bench_cost_table(const cJSON *report, const cJSON *device);
table bench_rival_table(const cJSON *report,
                        const cJSON *device); /* for --kernel, in place of the costs */
void bench_list_notes(const cJSON *report, const cJSON *device, text *lines);
void report_list_incidents(const cJSON *report, text *lines);

void bench_print(const cJSON *report, FILE *stream);
void tuning_print(const cJSON *report, FILE *stream);

#endif
