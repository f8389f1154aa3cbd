#include "backend/remnant.h"

#include <stddef.h>

#include "base/arithmetic.h"

void ak_remnant_dispose(ak_remnant_list *list, ak_remnant *remnant)
{
    remnant->next = NULL;
    ak_mutex_lock(&list->lock);
    if (list->oldest)
        list->newest->next = remnant;
    else
        list->oldest = remnant;
    list->newest = remnant;
    ak_mutex_unlock(&list->lock);
    (void)ak_remnant_collect(list, 0);
}

bool ak_remnant_collect(ak_remnant_list *list, uint64_t timeout_ns)
{
    const uint64_t start_ns = ak_now_ns();
    ak_mutex_lock(&list->lock);
    while (list->oldest) {
        ak_remnant *remnant = list->oldest;
        const uint64_t waited_ns = ak_now_ns() - start_ns;
        const uint64_t left_ns = timeout_ns - AK_MIN(waited_ns, timeout_ns);
        if (remnant->ends_within && !remnant->ends_within(remnant, left_ns))
            break;
        list->oldest = remnant->next;
        remnant->release(remnant);
    }
    const bool is_empty = !list->oldest;
    ak_mutex_unlock(&list->lock);
    return is_empty;
}
