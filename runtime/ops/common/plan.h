/* What every operation's plan shares: choosing a variant, building it and proving it. */
#ifndef AK_OPS_COMMON_PLAN_H
#define AK_OPS_COMMON_PLAN_H

#include "device/handles.h"
#include "plan/design.h"

typedef struct ak_plan_request {
    ak_operation operation;
    /* The operation's design with only its problem filled in. Each variant starts from a copy. */
    const ak_design *blank;
    size_t design_bytes;
    uint32_t dtype, size; /* which tunings apply; the size is 1 where a plan fixes none */
    ak_tuning_phase phase;
    uint32_t max_splits; /* the most that ak_plan_options.splits may be */
    ak_status (*complete)(ak_design *design);
    /* Runs one program on a known answer. AK_ERROR_SELF_TEST means that it got it wrong. */
    ak_status (*self_test)(const ak_plan *plan, uint32_t program_index);
} ak_plan_request;

struct ak_plan {
    ak_device *device;
    ak_plan_request request; /* its blank is a copy, in the design's allocation */
    ak_design *design;       /* the start of the operation's own design */
    ak_program *programs[AK_MAX_DESIGN_PROGRAMS];
    uint32_t compiled_count;
    char tunables[AK_REASON_BYTES];
    char passed_over[AK_MESSAGE_BYTES];
};

ak_status ak_plan_create(ak_device *device, const ak_plan_request *request,
                         const ak_plan_options *options, ak_plan **plan);

/* Designs the request's problem anew in `plan->design`, and builds nothing. */
ak_status ak_plan_design_variant(ak_plan *plan, const ak_plan_request *request,
                                 const ak_variant *variant, const ak_tunable_values *values,
                                 uint32_t splits);

/* An ak_layout_source's function; `plan` is the ak_plan being made. */
ak_status ak_plan_measure_layout(void *plan, const ak_matrix_shape *shape,
                                 ak_matrix_layout *layout);

/* The tuning that would make this plan the choice for its class of problems. */
ak_tuning ak_plan_tuning(const ak_plan *plan);

/* Checks that the plan is for `operation` and on the stream's device. */
ak_status ak_plan_check_call(const ak_stream *stream, const ak_plan *plan, ak_operation operation);

typedef struct ak_recorder {
    ak_stream *stream;
    ak_program *const *programs;
} ak_recorder;

ak_status ak_recorder_take(void *user, const ak_launch *launch);

/* A sink that records launches on a stream. It lasts until the end of the block. */
#define AK_RECORDER(stream, programs) \
    (&(ak_launch_sink){ak_recorder_take, &(ak_recorder){stream, programs}})

/* Whether a failure is the variant's own, so that another may yet serve. */
static inline bool ak_status_rules_out_variant(ak_status status)
{
    return status == AK_ERROR_UNSUPPORTED || status == AK_ERROR_COMPILE ||
           status == AK_ERROR_SELF_TEST;
}

#endif
