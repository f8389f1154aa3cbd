/* Runs a test's body on every device and variant that an operation has here. */
#ifndef TESTS_SUPPORT_TARGETS_H
#define TESTS_SUPPORT_TARGETS_H

#include "fleet/fleet.h"
#include "operation/trial.h"

void on_each_target(ak_operation id, void (*body)(const target *where));

/* The same for one variant, which may be one that runs only when it is asked for. */
void on_each_target_of(ak_operation id, const char *variant, void (*body)(const target *where));

/* Opens the trial on the target and uploads its inputs. */
void start_trial(trial *run, const problem *subject, const target *where);

#endif
