/* The results of `fit`, as a table for people and as JSON. */
#ifndef HOST_REPORT_FIT_H
#define HOST_REPORT_FIT_H

#include "fit/fit.h"
#include "support/text.h"

void fit_print(const fit_report *report, FILE *stream);

/* When no run fits, even with checkpointing, adds a sentence on what does not. */
void fit_add_shortfall(text *out, const fit_report *report);
void fit_add_advice(text *out, int64_t checkpoint_tokens, const char *shortfall);

bool fit_write_json(const fit_report *report, const ak_cache_info *cache, const char *path);

typedef struct fit_answer {
    int64_t checkpoint_tokens;
    bool finite;
    char shortfall[640];
} fit_answer;

/* Whether `path` holds a complete report for the same device, model and settings. If not,
 * failure_message() says what differs. */
bool fit_read_answer(const fit_report *report, const char *path, fit_answer *answer);

#endif
