/* Objects that were destroyed while the device may still be using them, which happens after a
 * timeout. They are freed in order, each once its own work and that of the earlier ones has ended.
 */
#ifndef AK_BACKEND_REMNANT_H
#define AK_BACKEND_REMNANT_H

#include <stdbool.h>

#include "base/os.h"

/* The first member of such an object. */
typedef struct ak_remnant {
    struct ak_remnant *next;
    /* Whether the object's work ends within the time. NULL: it has none of its own. */
    bool (*ends_within)(struct ak_remnant *remnant, uint64_t timeout_ns);
    void (*release)(struct ak_remnant *remnant);
} ak_remnant;

typedef struct ak_remnant_list {
    ak_mutex lock;
    ak_remnant *oldest, *newest;
} ak_remnant_list;

/* Frees the object now if it can, and else at a later call. Never waits. */
void ak_remnant_dispose(ak_remnant_list *list, ak_remnant *remnant);

/* Frees what ends within the time, and tells whether that was everything. */
bool ak_remnant_collect(ak_remnant_list *list, uint64_t timeout_ns);

#endif
