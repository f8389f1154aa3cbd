/* A problem on a device: its plan, and its tensors between guard bytes.
 *
 * Open, upload, record as often as wanted, finish the stream, download. Every function that fails
 * leaves its cause in failure_message(). */
#ifndef HOST_OPERATION_TRIAL_H
#define HOST_OPERATION_TRIAL_H

#include "operation/problem.h"

/* The bytes of one tensor, or of the workspace, and of the guards on both sides. */
typedef struct region {
    ak_buffer *buffer;
    uint64_t offset_bytes, size_bytes;
    uint64_t guard_before_bytes, guard_after_bytes;
    bool owns_buffer;
} region;

/* Must not be moved once open. */
typedef struct trial {
    const problem *subject; /* outlives the trial; contents and options may change between calls */
    ak_device *device;
    ak_plan *plan;
    ak_plan_info plan_info;
    ak_plan *forward_plan; /* of a backward pass; the two share the workspace */
    uint64_t workspace_bytes;
    region regions[MAX_SLOTS + 1]; /* by slot, then the workspace */
    ak_tensor views[MAX_SLOTS];
    device_call call;
} trial;

/* Plans and allocates. Call trial_close whether or not this succeeds. A tensor beyond the
 * device's largest allocation gives AK_ERROR_OUT_OF_MEMORY. */
ak_status trial_open(trial *run, const problem *subject, ak_device *device,
                     const ak_plan_options *options);

/* The same without a plan or a workspace, for a caller that has its own. */
ak_status trial_open_tensors(trial *run, const problem *subject, ak_device *device);

/* Writes the inputs, and poisons the outputs, the workspace and the guards. */
ak_status trial_upload(trial *run);

/* Of a backward pass, only that: it reads what an earlier trial_execute left. */
ak_status trial_record(const trial *run, ak_stream *stream);

/* Records one call, after the forward pass that it needs, and waits for it. */
ak_status trial_execute(const trial *run, ak_stream *stream);

/* Reads every output into `outputs`, by slot, for outputs_free to release. */
ak_status trial_download(const trial *run, array *outputs);
void outputs_free(array *outputs);

/* Sets `*damaged` to the name of a tensor with a changed guard byte, or to NULL. */
ak_status trial_check_guards(const trial *run, const char **damaged);

void trial_close(trial *run);

/* Passes a library status on, after copying its message to failure_message() and showing it to
 * worker_note_status. */
ak_status noting_failure(ak_status status);

#endif
