/* The results of `check`, as a table for people, as JSON and as JUnit XML. */
#ifndef HOST_REPORT_CHECK_H
#define HOST_REPORT_CHECK_H

#include "suite/runner.h"
#include "support/text.h"

#include <stdio.h>

typedef struct check_report {
    const char *command; /* NULL for "check" */
    const fleet *group;
    result_list results;
    incident_list incidents;
    ak_cache_info cache;
    uint64_t seed;
    double seconds;
    const char *program;         /* how the command was called */
    const char *rerun_arguments; /* the options that reproducing a case needs, already quoted */
} check_report;

typedef struct tally {
    size_t counts[STATUS_COUNT];
    const case_result *worst; /* NULL when no number was compared */
} tally;

/* Of one target, or of all when `where` is NULL. */
tally check_tally(const check_report *report, const target *where);

/* An error or an incident outranks a failure, and when nothing passed the whole is a skip. */
case_status check_verdict(const check_report *report);

/* Adds the command that runs this one result again. */
void check_add_command(text *out, const check_report *report, const case_result *item);

/* Adds whole lines about the cause of a failure and its saved case, where those are known. */
void check_add_explanation(text *out, const check_report *report, const case_result *item);

bool check_is_reduced(const case_result *item);

/* Adds how the case fell short of the whole, if it did: reduced sizes, sampled rows. */
void check_add_note(text *out, const case_result *item);

void check_print(const check_report *report, bool every_case, FILE *stream);
bool check_write_json(const check_report *report, const char *path);
bool check_write_html(const check_report *report, const char *path);
bool check_write_junit(const check_report *report, const char *path);

#endif
