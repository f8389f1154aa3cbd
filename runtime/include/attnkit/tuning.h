/* What `attnkit tune` and `attnkit bench` are built on: the other ways to serve a problem, keeping
 * the best of them, and workloads that reach a device's limits. docs/devices.md has the rules. */
#ifndef ATTNKIT_TUNING_H
#define ATTNKIT_TUNING_H

#include <attnkit/attnkit.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ak_candidate_list ak_candidate_list;
typedef struct ak_ceiling ak_ceiling;

/* ---- Candidates ---- */

/* Lists the variants and tunables that are legal for a plan's problem on its device, each once.
 * The portable default comes first, then the other defaults. A variant that is disabled or manual
 * is never listed, so the list may be empty. It does not need the plan afterwards. */
AK_API ak_status ak_candidate_list_create(const ak_plan *plan, ak_candidate_list **list);
AK_API void ak_candidate_list_destroy(ak_candidate_list *list);

typedef struct ak_candidate_list_info {
    uint32_t struct_size;
    uint32_t count;
    /* Such as "attention f16 prefill 65-128". Problems of one class share a saved tuning. */
    const char *class_name;
} ak_candidate_list_info;

/* The strings that these give belong to the list. A candidate has not been built or run. */
AK_API ak_status ak_candidate_list_get_info(const ak_candidate_list *list,
                                            ak_candidate_list_info *info);
AK_API ak_status ak_candidate_list_get_options(const ak_candidate_list *list, uint32_t index,
                                               ak_plan_options *options);

/* ---- Saving ---- */

/* Where contexts look for the saved tuning. The file need not exist. */
AK_API ak_status ak_tuning_get_path(char *path, size_t capacity_bytes);

/* Makes a plan's variant and tunables the first choice for its class of problems on its device and
 * driver version, in contexts created from now on. `path` is a file in devices.json's format; NULL
 * is the one above. Whatever else the file holds is kept. It is replaced atomically, and is left
 * as it is when it cannot be read or understood. Threads and processes that save at once take
 * turns, and after AK_OK the tuning is on the disk. */
AK_API ak_status ak_tuning_save(const ak_plan *plan, const char *path);

/* ---- Ceilings ---- */

typedef enum ak_ceiling_kind {
    AK_CEILING_BANDWIDTH = 1, /* a copy far larger than any cache */
    AK_CEILING_F32 = 2,       /* independent multiply-adds in registers */
    AK_CEILING_MATRIX = 3,    /* the same on the matrix units, with f16 operands and f32 sums */
    AK_CEILING_KIND_WIDTH = AK_ENUM_WIDTH
} ak_ceiling_kind;

/* Builds a workload that only this limit holds back, allocates its memory, and runs it once to
 * check that it does all its work. AK_ERROR_UNSUPPORTED when the device has no such unit. */
AK_API ak_status ak_ceiling_create(ak_device *device, ak_ceiling_kind kind, ak_ceiling **ceiling);

/* Finish the streams that use it first. */
AK_API void ak_ceiling_destroy(ak_ceiling *ceiling);

/* What one run does: bytes read plus bytes written, or operations, of which a multiply-add is 2. */
AK_API ak_status ak_ceiling_get_work(const ak_ceiling *ceiling, uint64_t *work);

/* Records one run. Time it with ak_stream_get_stats, once the device's clocks have risen. */
AK_API ak_status ak_ceiling_run(ak_stream *stream, const ak_ceiling *ceiling);

#ifdef __cplusplus
}
#endif

#endif
