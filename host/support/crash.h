/* Where drivers run inside the command's own process, their crashes are ours to report. */
#ifndef HOST_SUPPORT_CRASH_H
#define HOST_SUPPORT_CRASH_H

#define CRASH_MESSAGE                                                                            \
    "\nattnkit: crashed, in a driver or in attnkit itself. --verbose logs the steps before the " \
    "crash, and --device or --disable may avoid it.\n"

/* From now on a crash prints CRASH_MESSAGE and exits with EXIT_BROKE_DOWN. */
void crash_report_from_now(void);

#endif
