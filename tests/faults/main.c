/* survival vulkan|opencl [TEST_PATTERN [FAULT_PATTERN]]
 *
 * One process has all of these tests, so that they share what the driver has compiled. */
#include "faults/app.h"

int main(int count, char **arguments)
{
    if (count < 2 || count > 4) {
        fprintf(stderr, "usage: %s vulkan|opencl [TEST_PATTERN [FAULT_PATTERN]]\n", arguments[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    app_api = arguments[1];
    if (count > 2)
        cmocka_set_test_filter(arguments[2]);
    int failures = run_sweeps(count > 3 ? arguments[3] : "*");
    failures += run_cache_tests() + run_memory_tests();
    return failures != 0;
}
