#include "device/fork.h"

#include <stdatomic.h>

#include "base/files.h"

ak_status ak_fork_claim_api(const ak_backend *backend)
{
    static _Atomic uint32_t owners[AK_API_OPENCL + 1];
    const uint32_t process = ak_os_process_id();
    uint32_t owner = 0;
    if (atomic_compare_exchange_strong(&owners[backend->api], &owner, process) || owner == process)
        return AK_OK;
    return ak_fail(AK_ERROR_UNSUPPORTED,
                   "%s was in use before this process was forked, and drivers do not survive that; "
                   "fork before listing or opening devices, or spawn the process",
                   backend->name);
}
