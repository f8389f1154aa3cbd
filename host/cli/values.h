/* The value_parsers that only commands need. Each names the type that `field` points to. */
#ifndef HOST_CLI_VALUES_H
#define HOST_CLI_VALUES_H

#include "operation/options.h"

bool parse_string(const char *value, void *field);   /* const char * */
bool parse_list(const char *value, void *field);     /* text, added to with commas */
bool parse_ratio(const char *value, void *field);    /* double, above 0 */
bool parse_slowdown(const char *value, void *field); /* double, at least 1 */
bool parse_budget(const char *value, void *field);   /* double, in seconds */
bool parse_repeats(const char *value, void *field);  /* int */
bool parse_skips(const char *value, void *field);    /* unsigned, added to */
bool parse_shape(const char *value, void *field);    /* int64_t[4] */

#endif
