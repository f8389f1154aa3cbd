/* The file that tuning saves its results in. */
#ifndef AK_PROFILE_TUNING_FILE_H
#define AK_PROFILE_TUNING_FILE_H

#include "plan/target.h"

/* Fills AK_PATH_BYTES of room. False when the user has no folder for it. */
bool ak_tuning_file_find(char *path);

/* Puts a preferred tuning in the entry for this very device and driver, in place of any for the
 * same class. A file that is not a valid devices.json is an error, and stays as it is. */
ak_status ak_tuning_file_update(const char *path, const ak_device_facts *facts,
                                const ak_tuning *tuning);

#endif
