/* The answer of `model`. As with `bench`, what people read is made from the JSON report. */
#ifndef HOST_REPORT_MODEL_H
#define HOST_REPORT_MODEL_H

#include "model/calls.h"
#include "report/bench.h"

/* The list that a report calls "layers". */
cJSON *model_create_kinds(const model *subject);

/* Adds "model", "layers" and "cache_sizes". `context` is the user's, or 0. */
void model_add_to_report(cJSON *report, const model *subject, int64_t context);

typedef struct model_run {
    const model *subject;
    const call_settings *settings;
    const model_calls *calls;
    const device_bench *bench; /* with a row for each call */
    double budget_bytes;       /* NaN when it is not known */
} model_run;

/* Adds to the item of "devices" what fits there, what was right, the times, and the advice. */
void model_add_answer(cJSON *device, const model_run *run);

/* Whether, with some cache type, every call was right. */
bool model_is_served(const model_run *run);

/* The parts of the answer. A list has one sentence a line. */
void model_list_facts(const cJSON *report, text *lines);
table model_layer_table(const cJSON *report);
table model_size_table(const cJSON *report);
table model_verdict_table(const cJSON *device);
table model_time_table(const cJSON *device);
void model_list_answer(const cJSON *report, const cJSON *device, text *lines);

extern const char model_times_caption[];

void model_print(const cJSON *report, FILE *stream);

#endif
