/* What must hold of every design and every launch, whatever the operation. */
#include "planner/planner.h"
#include "stream/stream.h"
#include "support/no_memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_FOLLOWED_LAUNCHES = 300,
    MAX_FOLLOWED_DISPATCHES = 600,
    VISITS = 6
};

uint32_t draw_extent(draw *one, int64_t small, int64_t huge)
{
    if (one->is_huge && one_in(&one->source, 8)) {
        return (uint32_t)huge;
    }
    bool is_huge = one->is_huge && one_in(&one->source, 2);
    return (uint32_t)roll_size(&one->source, 1, is_huge ? huge : AK_MIN(small, huge));
}

uint32_t draw_float_type(draw *one)
{
    return (uint32_t)PICK(&one->source, AK_F16, AK_F16, AK_BF16, AK_F32);
}

uint64_t next_visited(draw *one, uint64_t index, uint64_t count)
{
    if (!one->is_huge || count <= VISITS || index + 1 == count) {
        return index + 1;
    }
    one->is_followed_whole = false;
    uint64_t next = index + (uint64_t)roll_size(&one->source, 1, (int64_t)count);
    return one_in(&one->source, VISITS) ? count - 1 : AK_MIN(next, count - 1);
}

uint32_t define_of(const ak_program_spec *spec, const char *name)
{
    for (uint32_t index = 0; index < spec->define_count; index++) {
        if (strcmp(spec->defines[index].name, name) == 0) {
            return spec->defines[index].value;
        }
    }
    return 0;
}

ak_operand operand_numbered(uint32_t number)
{
    static ak_buffer buffers[32];
    return (ak_operand){.buffer = &buffers[number]};
}

/* ---- Designs ---- */

static bool draw_tunables(draw *one, ak_tunable_values *values)
{
    bool is_tuned = one->variant->tunable_count > 0 && one_in(&one->source, 3);
    for (uint32_t index = 0; is_tuned && index < one->variant->tunable_count; index++) {
        const ak_tunable *tunable = &one->variant->tunables[index];
        uint32_t value = (uint32_t)roll_size(&one->source, tunable->min, tunable->max);
        if (one_in(&one->source, 3)) {
            values->at[index] = tunable->power_of_two ? ak_next_power_of_two(value) : value;
        }
    }
    return is_tuned;
}

/* An operation's last variant may refuse only a workspace that the device cannot allocate. */
static bool must_serve(const draw *one)
{
    const ak_variant *order[AK_MAX_VARIANTS];
    bool is_preferred = false;
    uint32_t count = ak_target_rank_variants(&one->target, one->variant->operation, AK_F16, 1,
                                             AK_TUNING_ANY_PHASE, order, &is_preferred);
    return one->variant == order[count - 1] && one->target.facts.max_group_threads >= 128;
}

static bool check_program(const ak_device_facts *facts, const ak_program_spec *spec)
{
    REQUIRE(spec->group_threads >= 1 && spec->group_threads <= facts->max_group_threads);
    REQUIRE(spec->view_count <= AK_MAX_VIEWS && spec->args_bytes <= AK_MAX_ARGS_BYTES);
    REQUIRE(spec->view_count * AK_VIEW_BYTES <= spec->args_bytes);
    REQUIRE(spec->define_count < AK_MAX_DEFINES); /* at the limit, one may have been dropped */
    if (spec->subgroup_size) {
        REQUIRE(spec->group_threads % spec->subgroup_size == 0);
        REQUIRE(facts->api == AK_API_OPENCL || spec->subgroup_size == facts->subgroup_size);
    }
    return true;
}

static bool check_local_memory(const ak_design *design, uint32_t *most_bytes)
{
    const ak_device_facts *facts = &design->target->facts;
    for (const ak_program_spec *spec = design->programs;
         spec < design->programs + design->program_count; spec++) {
        uint32_t bytes = 0;
        PASS_ON(measure_local_bytes(facts, spec, &bytes));
        if (bytes > facts->local_memory_bytes) {
            return FAIL("%s takes %u bytes of local memory", spec->name, bytes);
        }
        *most_bytes = AK_MAX(*most_bytes, bytes);
    }
    return true;
}

/* The programs compile and fit. On a device with one byte less than they take, the same tunables
 * are refused or give programs that fit that. */
static bool check_compiled(const ak_design *design, ak_design *blank,
                           ak_status (*complete)(ak_design *design))
{
    uint32_t bytes = 0;
    PASS_ON(check_local_memory(design, &bytes));
    ak_target smaller = *design->target;
    smaller.facts.local_memory_bytes = bytes - 1;
    blank->target = &smaller;
    blank->values = design->values;
    bool fits = bytes <= 16 << 10 || ak_design_complete(blank, complete) != AK_OK ||
                check_local_memory(blank, &bytes);
    blank->target = NULL;
    return fits;
}

static bool check_design(draw *one, ak_design *design, ak_design *blank, bool is_tuned,
                         ak_status (*complete)(ak_design *design))
{
    const ak_device_facts *facts = &one->target.facts;
    ak_set_error("%s", "");
    ak_status status = ak_target_check_variant(&one->target, one->variant);
    status = status == AK_OK ? ak_design_complete(design, complete) : status;
    if (status != AK_OK) {
        REQUIRE(status == AK_ERROR_UNSUPPORTED && *ak_last_error());
        return is_tuned || !must_serve(one) ||
               design->workspace_bytes > facts->max_allocation_bytes ||
               FAIL("the last variant refuses: %s", ak_last_error());
    }
    REQUIRE(design->program_count >= 1 && design->program_count <= AK_MAX_DESIGN_PROGRAMS);
    REQUIRE(design->workspace_bytes <= facts->max_allocation_bytes);
    for (uint32_t index = 0; index < design->program_count; index++) {
        PASS_ON(check_program(facts, &design->programs[index]));
        REQUIRE(!must_serve(one) || design->programs[index].subgroup_size == 0);
    }
    one->is_served = true;
    return !one->compiles || check_compiled(design, blank, complete);
}

bool draw_design(draw *one, ak_design *design, size_t design_bytes,
                 ak_status (*complete)(ak_design *design))
{
    drawn_layouts layouts = {roll_bits(&one->source), one->target.facts.subgroup_size};
    design->target = &one->target;
    design->variant = one->variant;
    design->layouts = (ak_layout_source){draw_layout, &layouts};
    bool is_tuned = draw_tunables(one, &design->values);
    ak_design *blank = memcpy(allocate(1, design_bytes), design, design_bytes);
    bool is_right = check_design(one, design, blank, is_tuned, complete);
    free(blank);
    design->layouts.user = NULL;
    return is_right;
}

/* ---- Calls. The stream is the library's, over a queue that only checks. ---- */

typedef struct follower {
    draw *one;
    const ak_design *design;
    const call_checks *checks;
    ak_stream *stream;
    ak_program programs[AK_MAX_DESIGN_PROGRAMS];
    uint64_t next_group;
    uint32_t dispatch_count, recorded_count, unfinished_count;
    bool is_independent, has_failed;
} follower;

static bool check_dispatch(follower *state, const ak_dispatch *dispatch)
{
    REQUIRE(dispatch->first_group == state->next_group && dispatch->group_count > 0);
    REQUIRE(dispatch->group_count <= state->one->target.facts.max_group_count);
    REQUIRE(dispatch->first_group > 0 || dispatch->independent == state->is_independent);
    REQUIRE(state->recorded_count < AK_MAX_SUBMISSION_DISPATCHES);
    REQUIRE(state->unfinished_count < AK_MAX_SUBMISSIONS);
    state->recorded_count++;
    state->next_group += dispatch->group_count;
    return true;
}

static ak_status create_queue(ak_backend_device *device, ak_backend_queue **queue)
{
    *queue = (ak_backend_queue *)device;
    return AK_OK;
}

static void destroy_queue(ak_backend_queue *queue)
{
    (void)queue;
}

static ak_status record(ak_backend_queue *queue, const ak_dispatch *dispatch)
{
    follower *state = (follower *)queue;
    state->has_failed |= !check_dispatch(state, dispatch);
    return state->has_failed || ++state->dispatch_count == MAX_FOLLOWED_DISPATCHES
               ? AK_ERROR_CANCELLED
               : AK_OK;
}

static ak_status submit(ak_backend_queue *queue)
{
    follower *state = (follower *)queue;
    state->recorded_count = 0;
    state->unfinished_count++;
    return AK_OK;
}

static ak_status wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns)
{
    (void)timeout_ns;
    follower *state = (follower *)queue;
    state->unfinished_count--;
    bool is_timed = state->one->target.facts.has_timestamps;
    *device_ns = is_timed ? (uint64_t)roll_size(&state->one->source, 1, INT64_C(1) << 34) : 0;
    return AK_OK;
}

static const ak_backend checking_backend = {NO_MEMORY,
                                            .queue_create = create_queue,
                                            .queue_destroy = destroy_queue,
                                            .queue_record = record,
                                            .queue_submit = submit,
                                            .queue_wait = wait};

static bool check_launch(follower *state, const ak_launch *launch)
{
    REQUIRE(launch->program_index < state->design->program_count && launch->group_count > 0);
    REQUIRE(isfinite(launch->first_group_ns) && launch->first_group_ns > 0);
    REQUIRE(isfinite(launch->last_group_ns) && launch->last_group_ns > 0);
    if (state->dispatch_count < MAX_FOLLOWED_DISPATCHES) {
        state->next_group = 0;
        state->is_independent = launch->is_independent;
        ak_status status =
            ak_stream_run_launch(state->stream, &state->programs[launch->program_index], launch);
        PASS_ON(!state->has_failed);
        REQUIRE(status == AK_ERROR_CANCELLED || state->next_group == launch->group_count);
    }
    return state->checks->check_launch(state->checks->user, launch);
}

static ak_status take_launch(void *user, const ak_launch *launch)
{
    follower *state = user;
    state->has_failed = !check_launch(state, launch);
    uint32_t most_launches =
        state->one->is_huge ? MAX_FOLLOWED_LAUNCHES / 10 : MAX_FOLLOWED_LAUNCHES;
    return state->has_failed || ++state->one->launch_count == most_launches ? AK_ERROR_CANCELLED
                                                                            : AK_OK;
}

bool follow_call(draw *one, const ak_design *design, const call_checks *checks)
{
    static const ak_logger silent = {0};
    follower state = {.one = one, .design = design, .checks = checks};
    ak_device device = {.logger = &silent,
                        .backend = &checking_backend,
                        .handle = (ak_backend_device *)&state,
                        .target = one->target};
    ak_stream_params params = {.struct_size = sizeof params,
                               .slice_us = (uint64_t)PICK(&one->source, 0, 0, 1, 1000, 1 << 30)};
    REQUIRE(ak_stream_create(&device, &params, &state.stream) == AK_OK);
    one->is_followed_whole = true;
    ak_status status = checks->schedule(checks->user, &(ak_launch_sink){take_launch, &state});
    one->is_followed_whole &= status == AK_OK;
    ak_stream_destroy(state.stream);
    PASS_ON(!state.has_failed);
    if (status == AK_ERROR_UNSUPPORTED) {
        REQUIRE(one->is_huge);
        return one->launch_count == 0 ||
               FAIL("the call is refused after it has recorded launches: %s", ak_last_error());
    }
    return status == AK_OK || status == AK_ERROR_CANCELLED || FAIL("%s", ak_last_error());
}
