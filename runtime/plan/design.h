/* A design is the planner's answer for one variant: the programs to build, and what it needs to
 * turn later calls into launches. */
#ifndef AK_PLAN_DESIGN_H
#define AK_PLAN_DESIGN_H

#include "plan/launch.h"
#include "plan/matrix_layout.h"
#include "plan/spec.h"
#include "plan/target.h"

enum {
    AK_MAX_DESIGN_PROGRAMS = 6
};

/* Each operation's design starts with this. */
typedef struct ak_design {
    const ak_target *target;
    const ak_variant *variant;
    ak_layout_source layouts; /* used only while designing */
    ak_tunable_values values; /* in: those that are fixed; out: all that are in use */
    uint32_t splits;          /* in: ak_plan_options.splits */
    uint64_t workspace_bytes;
    uint32_t program_count;
    ak_program_spec programs[AK_MAX_DESIGN_PROGRAMS];
} ak_design;

/* A checked tensor, with its outer axes in the order that the kernel expects. */
typedef struct ak_operand {
    ak_buffer *buffer; /* NULL when absent */
    uint64_t offset_bytes;
    uint64_t stride_bytes[3];
} ak_operand;

/* Runs an operation's own `complete`, then refuses what is beyond any of the device's limits. */
ak_status ak_design_complete(ak_design *design, ak_status (*complete)(ak_design *design));

/* Appends a program, and stores its index. */
ak_program_spec *ak_design_add_program(ak_design *design, const char *name, const char *file,
                                       uint32_t view_count, uint32_t args_bytes, uint32_t *index);

/* A tunable's value, which becomes `fallback` if it is not fixed. */
uint32_t ak_design_value(ak_design *design, uint32_t tunable, uint32_t fallback);

/* The most threads, up to `wanted`, that the device allows in whole multiples of `unit`. Where it
 * allows none, one unit, which ak_design_complete refuses. */
uint32_t ak_design_threads(const ak_design *design, uint32_t wanted, uint32_t unit);

/* The lanes among which a kernel may use lane_xor, or 0; and a check_device that demands some. */
uint32_t ak_shuffled_lanes(const ak_device_facts *facts);
ak_status ak_check_shuffles(const ak_device_facts *facts);

/* Whether a scale can be left for the exponent: its factor is then finite, and still drives hidden
 * scores to weight 0. */
static inline bool ak_scale_suits_raw_scores(float scale)
{
    return scale > 1e-20f && scale < 1e20f;
}

/* Whether every row of the operand starts on a multiple of `bytes`. */
bool ak_operand_is_aligned(const ak_operand *operand, uint64_t bytes);

/* Sets a launch's argument block, then its views and buffers from `operands`. */
void ak_launch_set_args(ak_launch *launch, const void *args, size_t args_bytes,
                        const ak_operand *operands, uint32_t operand_count);

#endif
