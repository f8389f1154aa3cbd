/* cmocka, and assertions about the library's statuses. */
#ifndef AK_TESTS_EXPECT_H
#define AK_TESTS_EXPECT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include <attnkit/attnkit.h>

void expect_status_at(ak_status got, ak_status wanted, const char *part, const char *file,
                      int line);

#define expect_ok(call) expect_status_at(call, AK_OK, "", __FILE__, __LINE__)

/* The call fails with that status, and its message contains `part`. */
#define expect_error(call, status, part) expect_status_at(call, status, part, __FILE__, __LINE__)

void expect_text_at(const char *text, const char *part, const char *file, int line);

#define expect_text(text, part) expect_text_at(text, part, __FILE__, __LINE__)

/* NaN is near nothing. cmocka's assert_float_equal lets it pass. */
#define expect_near(got, wanted, limit) assert_true(fabs((got) - (wanted)) <= (limit))

#endif
