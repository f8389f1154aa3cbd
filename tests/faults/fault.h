/* Makes the Nth chance of one kind of fault happen, and keeps account of what the library holds.
 *
 * The linker puts the fake_*.c files between the library and the C library or the drivers. All of
 * it is for one thread. */
#ifndef TESTS_FAULTS_FAULT_H
#define TESTS_FAULTS_FAULT_H

#include <stdbool.h>

#include "base/status.h"

typedef enum fault_kind {
    FAULT_NONE = 0,
    FAULT_HOST_MEMORY = 1 << 0, /* the library's own, or cJSON's */
    FAULT_FILE = 1 << 1,
    FAULT_FULL_DISK = 1 << 2,
    FAULT_KILL = 1 << 3, /* SIGKILL, in a file operation */
    FAULT_DRIVER_MEMORY = 1 << 4,
    FAULT_DEVICE_MEMORY = 1 << 5,
    FAULT_LOST_DEVICE = 1 << 6,
    FAULT_STALL = 1 << 7,   /* work takes one and a half timeouts, or never ends */
    FAULT_COMPILER = 1 << 8 /* the driver's compiler fails, through no fault of the source */
} fault_kind;

#define FAULT_TIMEOUT_NS UINT64_C(60000000000) /* of every context */

/* ---- For tests ---- */

/* Chances count from 1. A lasting fault also takes every later chance. */
void fault_arm(fault_kind kind, unsigned chance, bool is_lasting);
void fault_disarm(void);
bool fault_has_struck(void);

/* What the test does between these two meets no fault. */
void fault_pause(void);
void fault_resume(void);

/* Complaints are printed after the latest description, and counted. */
void fault_describe(const char *format, ...) AK_PRINTF(1);
void fault_complain(const char *format, ...) AK_PRINTF(1);
unsigned fault_take_complaints(void);

/* Whether the latest file was synced before it was renamed, and its directory after. */
bool fault_write_would_last(void);

typedef struct holdings {
    long blocks, driver_objects, descriptors;
} holdings;

holdings holdings_now(void);

/* Complains of any difference. */
void holdings_expect(const holdings *before);

/* Closes the devices that the library left to the driver, and counts them. */
unsigned fault_close_abandoned_devices(void);

/* What the drivers claim to be. */
typedef struct disguise {
    bool is_discrete;        /* Vulkan only */
    bool promises_little;    /* Vulkan only: maxMemoryAllocationSize is 1,024 */
    const char *new_version; /* NULL: the driver's own */
} disguise;

extern disguise driver_disguise;

/* ---- For the fakes ---- */

/* One chance, at `site`, for any of `kinds`. Gives the one that strikes. */
fault_kind fault_strikes(unsigned kinds, const char *site);

/* A wait for work that has really ended: whether it is made to seem too short. */
bool fault_outlasts(uint64_t wait_ns, const char *site);

/* Time that passes only for the library, and at once. */
void fault_pass_time(uint64_t nanoseconds);
uint64_t fault_passed_ns(void);

/* A handle is in the ledger once for each reference. Removing one that is not there, or whose work
 * has not been seen to end, is a complaint. False: it was not there. */
void ledger_add(const char *type, const void *handle);
bool ledger_remove(const char *type, const void *handle);
void ledger_set_busy(const void *handle, bool is_busy);
long ledger_count(void);
const char *ledger_newest_type(void);

/* What a compiler or a driver has made, found again by the bytes that it was made from. Compiling
 * once is what makes every N affordable, and bytes that were never kept are damaged ones. */
void memo_keep(const char *type, const void *bytes, size_t size_bytes, void *made);
void *memo_find(const char *type, const void *bytes, size_t size_bytes);

/* A function of a driver, and what stands in for it. */
typedef struct stand_in {
    const char *name;
    void (*fake)(void);
    void *real; /* where to store the driver's */
} stand_in;

/* The table ends with a NULL name. A function that it lacks stays the driver's. */
void (*stand_in_for(const stand_in *table, const char *name, void (*real)(void)))(void);

extern const stand_in vulkan_stand_ins[], opencl_stand_ins[];

#endif
