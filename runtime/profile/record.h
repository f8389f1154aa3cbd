/* Devices that can be planned for without their drivers. */
#ifndef AK_PROFILE_RECORD_H
#define AK_PROFILE_RECORD_H

#include "plan/matrix_layout.h"

typedef struct ak_record {
    const char *name;
    ak_device_facts facts;
    ak_matrix_layout layout; /* of every matrix shape in the facts */
} ak_record;

/* NULL past the last. */
const ak_record *ak_record_at(uint32_t index);

/* AK_ERROR_INVALID, listing the names, when there is none of that name. */
ak_status ak_record_find(const char *name, const ak_record **record);

#endif
