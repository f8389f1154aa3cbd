/* A CLBlast whose product crashes, or with FAULTY_CLBLAST=hang never returns. */
#include <stdlib.h>
#include <string.h>

/* Volatile, so that the compiler keeps the loop and the store. */
static int *volatile nowhere;

/* It reads none of the real one's arguments. */
int CLBlastSgemmStridedBatched(void);
int CLBlastClearCache(void);

__attribute__((no_sanitize("undefined"))) int CLBlastSgemmStridedBatched(void)
{
    const char *fault = getenv("FAULTY_CLBLAST");
    while (fault && strcmp(fault, "hang") == 0 && !nowhere) {
    }
    *nowhere = 1; /* NOLINT(clang-analyzer-core.NullDereference) */
    return 0;
}

int CLBlastClearCache(void)
{
    return 0;
}
