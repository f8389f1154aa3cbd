/* Removes the files that a process leaves when it is stopped in the middle of its work. */
#ifndef HOST_SUPPORT_LEFTOVERS_H
#define HOST_SUPPORT_LEFTOVERS_H

#include <stdint.h>

/* Name the places that the library writes to. A later call replaces an earlier one. */
void leftovers_watch_cache(const char *folder);
void leftovers_watch_tuning_file(const char *path);

/* Removes from those places what the library in that process had begun to write. */
void leftovers_remove(uint32_t process_id);

/* Removes a temporary folder with the files in it. */
void leftovers_remove_folder(const char *folder);

#endif
