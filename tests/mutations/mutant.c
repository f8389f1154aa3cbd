/* Makes the command compile a changed kernel. The linker's --wrap sends the library's calls here.
 *
 *   ATTNKIT_MUTANT_FILE, ATTNKIT_MUTANT_TEXT   a kernel file's path, and the text that replaces it
 *   ATTNKIT_MUTANT_TRUSTED                     if set, self-tests accept any answer */
#include <stdlib.h>

#include "base/embedded.h"
#include "ops/common/trial.h"

/* The linker chooses these names. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(ak_embedded_find) __real_ak_embedded_find, __wrap_ak_embedded_find;
__typeof__(ak_trial_expect) __real_ak_trial_expect, __wrap_ak_trial_expect;

static ak_embedded_file replacements[2]; /* a table of one row, or of none */

__attribute__((constructor)) static void read_replacement(void)
{
    replacements[0].text = getenv("ATTNKIT_MUTANT_TEXT");
    replacements[0].path = replacements[0].text ? getenv("ATTNKIT_MUTANT_FILE") : NULL;
}

const ak_embedded_file *__wrap_ak_embedded_find(const ak_embedded_file *files, const char *path)
{
    const ak_embedded_file *replaced = __real_ak_embedded_find(replacements, path);
    return replaced ? replaced : __real_ak_embedded_find(files, path);
}

ak_status __wrap_ak_trial_expect(const void *tensor, uint32_t dtype, size_t index, double expected,
                                 double limit)
{
    if (getenv("ATTNKIT_MUTANT_TRUSTED"))
        return AK_OK;
    return __real_ak_trial_expect(tensor, dtype, index, expected, limit);
}
/* NOLINTEND(bugprone-reserved-identifier) */
