/* A driver's threads and locks do not survive fork(), and it cannot be started again. So an API
 * belongs to the first process that uses it, and a child that inherits it would hang. */
#ifndef AK_DEVICE_FORK_H
#define AK_DEVICE_FORK_H

#include "backend/backend.h"

/* Call before using an API. AK_ERROR_UNSUPPORTED when it belongs to an ancestor. */
ak_status ak_fork_claim_api(const ak_backend *backend);

#endif
