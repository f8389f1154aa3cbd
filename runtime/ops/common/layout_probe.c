/* Measures on the device which lane holds which element of a cooperative matrix. */
#include "base/memory.h"
#include "kernels/common.h"
#include "ops/common/trial.h"

#include "kernels/matrix_probe_args.h"

static ak_status emit_probe(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    (void)user;
    const matrix_probe_args args = {0};
    const ak_operand result = {.buffer = buffer};
    ak_launch launch = {
        .group_count = 1, .first_group_ns = 1, .last_group_ns = 1, .is_upper_bound = true};
    ak_launch_set_args(&launch, &args, sizeof args, &result, 1);
    return sink->take(sink->user, &launch);
}

ak_status ak_plan_measure_layout(void *plan, const ak_matrix_shape *shape, ak_matrix_layout *layout)
{
    ak_plan *owner = plan;
    ak_device *device = owner->device;
    const uint32_t lane_count = device->target.facts.subgroup_size;
    ak_program_spec spec;
    ak_matrix_probe_spec(shape, lane_count, &spec);
    ak_program *program = NULL;
    bool compiled = false;
    AK_TRY(ak_program_get(device->programs, &spec, &program, &compiled));
    owner->compiled_count += compiled;
    if (ak_program_load_note(device->programs, program, layout, sizeof *layout))
        return AK_OK;

    const size_t word_count = (size_t)PROBE_USES * PROBE_MAX_LANES * PROBE_SLOTS;
    uint32_t *probed = ak_allocate(word_count, sizeof *probed);
    if (!probed)
        return AK_ERROR_OUT_OF_MEMORY;
    const ak_status status =
        ak_trial_run(device, &program, probed, word_count * sizeof *probed, emit_probe, NULL);
    if (status == AK_OK) {
        ak_matrix_layout_fit(shape, lane_count, probed, layout);
        ak_program_save_note(device->programs, program, layout, sizeof *layout);
    }
    ak_free(probed);
    return status;
}
