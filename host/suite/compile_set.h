/* The default set of `attnkit compile`. It is only planned, never run. */
#ifndef HOST_SUITE_COMPILE_SET_H
#define HOST_SUITE_COMPILE_SET_H

#include "cases/case.h"

extern const case_suite compile_suite;

/* Kernels that no case can describe. `make` creates the object that needs them, and destroys it. */
typedef struct bare_programs {
    const char *name;
    ak_status (*make)(ak_device *device, int choice);
    int choice;
} bare_programs;

/* Ends with a NULL name. */
extern const bare_programs compile_extras[];

#endif
