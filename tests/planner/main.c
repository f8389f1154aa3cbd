/* For any device and any problem, the planner refuses clearly or gives a design within the limits,
 * whose dispatches cover the output exactly once.
 *
 * Each variant gets $ATTNKIT_PROPERTY_DRAWS draws. The first $ATTNKIT_PROPERTY_COMPILES designs of
 * each on Vulkan are also compiled, which alone shows their true local memory. */
#include "backend/vulkan/compiler.h"
#include "planner/planner.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_REPORTS = 3 /* for one variant */
};

static bool (*const checks[])(draw *one) = {
    [AK_OP_ATTENTION] = check_attention,
    [AK_OP_ATTENTION_BACKWARD] = check_attention_backward,
    [AK_OP_SOFTMAX] = check_softmax,
    [AK_OP_SOFTMAX_BACKWARD] = check_softmax,
    [AK_OP_KV_APPEND] = check_kv_append,
    [AK_OP_MATMUL] = check_matmul,
    [AK_OP_LINEAR_ATTENTION] = check_linear_attention,
    [AK_OP_DELTA_RULE] = check_delta_rule,
    [AK_OP_CROSS_ENTROPY] = check_logits,
    [AK_OP_SAMPLE] = check_logits,
};

typedef struct tally {
    uint64_t drawn, served, followed_whole, compiled, failed;
} tally;

/* Without their compiler's support, no device reports such matrices. */
static bool can_compile(const ak_variant *variant, ak_target *target)
{
    ak_device_facts *facts = &target->facts;
    return facts->api == AK_API_VULKAN && ak_target_check_variant(target, variant) == AK_OK &&
           (facts->matrix_shape_count == 0 || AK_GLSLANG_AT_LEAST(15, 3));
}

static void report(const draw *one, const char *name, const char *executable)
{
    const ak_device_facts *facts = &one->target.facts;
    const ak_profile *profile = &one->target.profile;
    failure_set("%s\n  on %u threads in subgroups of %u, %u bytes of local memory, %u compute "
                "units and a loop limit of %u",
                failure_message(), facts->max_group_threads, facts->subgroup_size,
                facts->local_memory_bytes, profile->compute_units, profile->max_loop_iterations);
    property_report(name, failure_message(), executable);
}

static void run_draw(const ak_variant *variant, const char *name, bool may_compile,
                     const char *executable, tally *seen)
{
    draw one = {.source = dice_named(name), .variant = variant};
    /* Few devices can run every variant, so most draws go on until they find one that can. */
    do {
        draw_target(&one.source, variant, &one.target);
    } while (ak_target_check_variant(&one.target, variant) != AK_OK && !one_in(&one.source, 30));
    one.is_huge = one_in(&one.source, 2);
    one.compiles = may_compile && can_compile(variant, &one.target);
    if (!checks[variant->operation](&one) && seen->failed++ < MAX_REPORTS) {
        report(&one, name, executable);
    }
    seen->drawn++;
    seen->served += one.is_served;
    seen->followed_whole += one.is_followed_whole && one.launch_count > 0;
    seen->compiled += one.is_served && one.compiles;
}

static tally run_variant(const ak_variant *variant, const char *executable)
{
    const char *only = property_only();
    uint64_t draw_count = property_setting("ATTNKIT_PROPERTY_DRAWS", 800);
    uint64_t compile_count = property_setting("ATTNKIT_PROPERTY_COMPILES", only != NULL);
    char name[128];
    size_t length = (size_t)snprintf(name, sizeof name, "%s/%s/",
                                     ak_operation_name(variant->operation), variant->name);
    tally seen = {0};
    if (only && strncmp(only, name, length) == 0) {
        run_draw(variant, only, compile_count > 0, executable, &seen);
    }
    for (uint64_t index = 0; index < draw_count && !only; index++) {
        (void)snprintf(name + length, sizeof name - length, "%" PRIu64, index);
        run_draw(variant, name, seen.compiled < compile_count, executable, &seen);
    }
    if (seen.drawn > 0) {
        printf("%-30.*s %" PRIu64 " drawn, %" PRIu64 " served, %" PRIu64 " followed whole, %" PRIu64
               " compiled, %" PRIu64 " failed\n",
               (int)length - 1, name, seen.drawn, seen.served, seen.followed_whole, seen.compiled,
               seen.failed);
    }
    return seen;
}

int main(int count, char **words)
{
    (void)count;
    bool passed = true;
    uint64_t drawn = 0;
    for (uint32_t index = 0; index < ak_variant_count(); index++) {
        tally seen = run_variant(ak_variant_at(index), words[0]);
        /* Refusals alone would prove nothing. */
        passed &= seen.failed == 0 && (property_only() || 50 * seen.followed_whole >= seen.drawn);
        drawn += seen.drawn;
    }
    return passed && drawn > 0 ? 0 : 1;
}
