/* A cmocka fixture: an empty directory, and a logger that keeps warnings. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include "base/files.h"
#include "support/expect.h"

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_set_up, scratch_tear_down)

typedef struct scratch {
    char parent[AK_PATH_BYTES];
    char directory[AK_PATH_BYTES];
    char path[AK_PATH_BYTES];
    ak_logger logger;
    int warning_count;
    char last_warning[AK_MESSAGE_BYTES];
} scratch;

int scratch_set_up(void **state);
int scratch_tear_down(void **state);

/* These give the path of a name in the directory, valid until the next call of either. */
const char *scratch_path(scratch *place, const char *name);
const char *scratch_write(scratch *place, const char *name, const char *text);

#endif
