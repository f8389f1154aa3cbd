/* Parsers of option values. Each names the type that `field` points to, and on failure leaves
 * what was expected in failure_message(). */
#ifndef HOST_CLI_VALUES_H
#define HOST_CLI_VALUES_H

#include <stdbool.h>
#include <stdint.h>

/* Exactly `count` of them, separated by commas. */
bool parse_integers(const char *value, int count, int64_t lowest, int64_t highest,
                    int64_t *numbers);

bool parse_flag(const char *value, void *field);       /* bool */
bool parse_string(const char *value, void *field);     /* const char * */
bool parse_list(const char *value, void *field);       /* text, added to with commas */
bool parse_seed(const char *value, void *field);       /* uint64_t */
bool parse_count(const char *value, void *field);      /* optional_integer, at least 1 */
bool parse_whole(const char *value, void *field);      /* optional_integer, at least 0 */
bool parse_offset(const char *value, void *field);     /* optional_integer */
bool parse_real(const char *value, void *field);       /* optional_real */
bool parse_positive(const char *value, void *field);   /* float */
bool parse_ratio(const char *value, void *field);      /* double, above 0 */
bool parse_slowdown(const char *value, void *field);   /* double, at least 1 */
bool parse_budget(const char *value, void *field);     /* double, in seconds */
bool parse_repeats(const char *value, void *field);    /* int */
bool parse_skips(const char *value, void *field);      /* unsigned, added to */
bool parse_shape(const char *value, void *field);      /* int64_t[4] */
bool parse_window(const char *value, void *field);     /* problem_options */
bool parse_dtype(const char *value, void *field);      /* ak_dtype */
bool parse_out_layout(const char *value, void *field); /* optional_integer */
bool parse_layout(const char *value, void *field);     /* axis_layout */

#endif
