/* The contract of backend/backend.h, on every usable device of both APIs. */
#include <string.h>

#include "base/os.h"
#include "support/expect.h"
#include "support/tiny_kernel.h"

enum {
    GROUPS = 8,
    WORDS = GROUPS * TINY_GROUP_THREADS,
    BYTES = WORDS * sizeof(uint32_t)
};

static const uint64_t patience_ns = UINT64_C(60000000000);

/* What the running group of tests works on. */
static const ak_backend *backend;
static const ak_device_facts *facts;
static ak_backend_device *device;
static ak_backend_program *program;
static ak_bytes binary;

static ak_backend_buffer *counting_buffer(size_t word_count, bool mappable)
{
    ak_backend_buffer *buffer = NULL;
    uint32_t *words = tiny_counting_words(word_count);
    expect_ok(backend->buffer_create(device, word_count * sizeof *words, mappable, &buffer));
    expect_ok(backend->buffer_write(buffer, 0, words, word_count * sizeof *words));
    ak_free(words);
    return buffer;
}

static ak_backend_queue *new_queue(void)
{
    ak_backend_queue *queue = NULL;
    expect_ok(backend->queue_create(device, &queue));
    return queue;
}

static void record_in_place(ak_backend_queue *queue, ak_backend_buffer *buffer, uint32_t addend,
                            uint32_t rounds, uint32_t group_count)
{
    const tiny_args args = {.addend = addend, .rounds = rounds};
    ak_backend_buffer *buffers[] = {buffer, buffer, NULL};
    const ak_dispatch dispatch = {
        .program = program, .args = &args, .buffers = buffers, .group_count = group_count};
    expect_ok(backend->queue_record(queue, &dispatch));
}

static uint64_t wait_for(ak_backend_queue *queue)
{
    uint64_t device_ns = 0;
    expect_ok(backend->queue_wait(queue, patience_ns, &device_ns));
    return device_ns;
}

static void run_once(ak_backend_program *kernel, const tiny_args *args, ak_backend_buffer *in,
                     ak_backend_buffer *out, uint32_t first_group, uint32_t group_count)
{
    ak_backend_queue *queue = new_queue();
    ak_backend_buffer *buffers[] = {in, out, NULL};
    expect_ok(backend->queue_record(
        queue, &(ak_dispatch){kernel, args, buffers, first_group, group_count, false}));
    expect_ok(backend->queue_submit(queue));
    wait_for(queue);
    backend->queue_destroy(queue);
}

/* Checks the first words of what was a counting buffer, and destroys it. */
static void expect_results(ak_backend_buffer *buffer, uint32_t addend, uint32_t rounds)
{
    uint32_t words[WORDS];
    expect_ok(backend->buffer_read(buffer, 0, words, BYTES));
    for (uint32_t i = 0; i < WORDS; i++)
        assert_int_equal(words[i], tiny_result(i, addend, rounds));
    backend->buffer_destroy(buffer);
}

static void facts_are_complete(void **state)
{
    (void)state;
    assert_int_equal(facts->api, backend->api);
    assert_true(facts->name[0] && facts->driver_name[0] && facts->driver_version[0]);
    assert_true(facts->max_group_threads >= 128 && facts->max_group_count >= 65535);
    assert_true(facts->local_memory_bytes >= 16384);
    assert_in_range(facts->max_allocation_bytes, 1 << 27, facts->memory_bytes);
    assert_int_equal(facts->matrix_shape_count == 0, facts->no_matrix_reason[0] != '\0');
    assert_true(facts->matrix_shape_count == 0 || facts->subgroup_size > 0);
    assert_non_null(strstr(backend->device_identity(device), facts->name));
    assert_non_null(strstr(backend->device_identity(device), facts->driver_version));
}

static void copies_keep_every_byte_and_no_more(void **state)
{
    (void)state;
    /* More than two staging chunks, with both ends inside words. */
    const size_t word_count = 4500000, offset_bytes = 5, size_bytes = word_count * 4 - 7;
    ak_backend_buffer *buffer = counting_buffer(word_count, false);
    unsigned char *wanted = (unsigned char *)tiny_counting_words(word_count);
    unsigned char *scratch = (unsigned char *)tiny_counting_words(word_count);
    memcpy(wanted + offset_bytes, scratch, size_bytes);
    expect_ok(backend->buffer_write(buffer, offset_bytes, scratch, size_bytes));
    expect_ok(backend->buffer_read(buffer, 1, scratch, word_count * 4 - 1));
    assert_int_equal(memcmp(scratch, wanted + 1, word_count * 4 - 1), 0);
    ak_free(wanted);
    ak_free(scratch);
    backend->buffer_destroy(buffer);
}

static void a_kernel_sees_what_was_mapped(void **state)
{
    (void)state;
    ak_backend_buffer *buffer = counting_buffer(WORDS, true);
    run_once(program, &(tiny_args){.addend = 5, .rounds = 1}, buffer, buffer, 0, GROUPS);
    void *data = NULL;
    expect_ok(backend->buffer_map(buffer, &data));
    uint32_t *words = data;
    for (uint32_t i = 0; i < WORDS; i++)
        words[i] = tiny_result(words[i], 5, 1);
    expect_ok(backend->buffer_unmap(buffer));
    run_once(program, &(tiny_args){.addend = 5, .rounds = 1}, buffer, buffer, 0, GROUPS);
    expect_results(buffer, 5, 3);
}

static void views_and_the_first_group_place_the_work(void **state)
{
    (void)state;
    ak_backend_buffer *in = counting_buffer(WORDS, false), *out = counting_buffer(WORDS, false);
    run_once(program, &(tiny_args){.views = {{4}, {12}}, .addend = 7, .rounds = 1}, in, out, 2, 3);
    uint32_t words[WORDS];
    expect_ok(backend->buffer_read(out, 0, words, BYTES));
    for (uint32_t i = 0; i < WORDS; i++) {
        const bool is_written = i >= 2 * TINY_GROUP_THREADS + 3 && i < 5 * TINY_GROUP_THREADS + 3;
        assert_int_equal(words[i], is_written ? tiny_result(i - 2, 7, 1) : i);
    }
    backend->buffer_destroy(in);
    backend->buffer_destroy(out);
}

static void full_submissions_run_in_order_with_their_own_arguments(void **state)
{
    (void)state;
    ak_backend_buffer *buffer = counting_buffer(WORDS, false);
    ak_backend_queue *queue = new_queue();
    uint32_t addend = 0, wanted = 0, got = 0;
    for (int submission = 0; submission < AK_MAX_SUBMISSIONS + 2; submission++) {
        if (submission >= AK_MAX_SUBMISSIONS)
            wait_for(queue);
        for (int i = 0; i < AK_MAX_SUBMISSION_DISPATCHES; i++) {
            record_in_place(queue, buffer, ++addend, 1, 1);
            wanted = tiny_result(wanted, addend, 1);
        }
        expect_ok(backend->queue_submit(queue));
    }
    for (int submission = 0; submission < AK_MAX_SUBMISSIONS; submission++)
        wait_for(queue);
    expect_ok(backend->buffer_read(buffer, 0, &got, sizeof got));
    assert_int_equal(got, wanted);
    backend->queue_destroy(queue);
    backend->buffer_destroy(buffer);
}

static void what_is_not_submitted_never_runs(void **state)
{
    (void)state;
    ak_backend_buffer *buffer = counting_buffer(WORDS, false);
    ak_backend_queue *queue = new_queue();
    record_in_place(queue, buffer, 1, 1, GROUPS);
    backend->queue_discard(queue);
    record_in_place(queue, buffer, 2, 1, GROUPS);
    expect_ok(backend->queue_submit(queue));
    wait_for(queue);
    record_in_place(queue, buffer, 3, 1, GROUPS);
    backend->queue_destroy(queue);
    expect_results(buffer, 2, 1);
}

static void a_wait_can_time_out_and_be_repeated(void **state)
{
    (void)state;
    if (strcmp(facts->driver_name, "Oclgrind") == 0)
        skip(); /* it runs kernels while they are being submitted */
    const uint32_t groups = 512, rounds = 20000, dispatches = 2;
    ak_backend_buffer *buffer = counting_buffer((size_t)groups * TINY_GROUP_THREADS, false);
    ak_backend_queue *queue = new_queue();
    for (uint32_t i = 0; i < dispatches; i++)
        record_in_place(queue, buffer, 1, rounds, groups);
    const uint64_t start_ns = ak_now_ns();
    expect_ok(backend->queue_submit(queue));
    uint64_t device_ns = 0;
    expect_error(backend->queue_wait(queue, 0, &device_ns), AK_ERROR_TIMEOUT, "time ran out");
    device_ns = wait_for(queue);
    if (facts->has_timestamps)
        assert_in_range(device_ns, 10000, ak_now_ns() - start_ns);
    expect_results(buffer, 1, rounds * dispatches);

    /* Destroying everything under running work must be safe too. */
    buffer = counting_buffer((size_t)groups * TINY_GROUP_THREADS, false);
    record_in_place(queue, buffer, 1, rounds, groups);
    expect_ok(backend->queue_submit(queue));
    backend->queue_destroy(queue);
    backend->buffer_destroy(buffer);
}

static void a_binary_loads_without_its_source(void **state)
{
    (void)state;
    ak_program_source source = tiny_source(backend->api);
    source.text = "this does not compile";
    ak_backend_program *loaded = NULL;
    if (backend->api == AK_API_VULKAN) /* OpenCL drivers may abort, hence the cache's checksum */
        expect_error(backend->program_load(device, &source, &(ak_bytes){binary.data, 3}, &loaded),
                     AK_ERROR_COMPILE, "tiny");
    expect_ok(backend->program_load(device, &source, &binary, &loaded));
    ak_backend_buffer *buffer = counting_buffer(WORDS, false);
    run_once(loaded, &(tiny_args){.addend = 9, .rounds = 2}, buffer, buffer, 0, GROUPS);
    expect_results(buffer, 9, 2);
    backend->program_destroy(loaded);
}

static void a_failed_build_says_why(void **state)
{
    (void)state;
    ak_backend_program *failed = NULL;
    ak_bytes nothing = {0};
    ak_program_source source = tiny_source(backend->api);
    source.group_threads = facts->max_group_threads + 1;
    expect_error(backend->program_build(device, &source, &failed, &nothing), AK_ERROR_COMPILE,
                 "tiny needs groups of");
    source = tiny_source(backend->api);
    source.text = "void f() { misspelt_name = 1; }\n";
    expect_error(backend->program_build(device, &source, &failed, &nothing), AK_ERROR_COMPILE,
                 "misspelt_name");
    assert_null(failed);
    assert_null(nothing.data);
}

static void a_required_subgroup_size_is_what_runs(void **state)
{
    (void)state;
    if (backend->api != AK_API_VULKAN || facts->subgroup_size == 0)
        skip();
    ak_program_source source = tiny_source(backend->api);
    source.group_threads = 128;
    source.subgroup_size = facts->subgroup_size;
    source.text =
        "#version 460\n"
        "#extension GL_EXT_buffer_reference : require\n"
        "#extension GL_KHR_shader_subgroup_shuffle : require\n"
        "layout(local_size_x = 128) in;\n"
        "layout(buffer_reference) buffer words { uint at[]; };\n"
        "layout(std140, binding = 0) uniform block { words result; };\n"
        "void main() {\n"
        "    uint lanes = subgroupShuffle(gl_SubgroupInvocationID, gl_SubgroupSize - 1) + 1;\n"
        "    result.at[gl_LocalInvocationIndex] = lanes;\n"
        "}\n";
    ak_backend_program *counter = NULL;
    ak_bytes unused = {0};
    expect_ok(backend->program_build(device, &source, &counter, &unused));
    ak_backend_buffer *buffer = counting_buffer(WORDS, false);
    run_once(counter, &(tiny_args){0}, buffer, NULL, 0, 1);
    uint32_t lanes[128];
    expect_ok(backend->buffer_read(buffer, 0, lanes, sizeof lanes));
    for (size_t i = 0; i < AK_COUNT(lanes); i++)
        assert_int_equal(lanes[i], facts->subgroup_size);
    backend->buffer_destroy(buffer);
    backend->program_destroy(counter);
    ak_free(unused.data);
}

static int test_device(ak_backend_instance *instance, uint32_t index)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(facts_are_complete),
        cmocka_unit_test(copies_keep_every_byte_and_no_more),
        cmocka_unit_test(a_kernel_sees_what_was_mapped),
        cmocka_unit_test(views_and_the_first_group_place_the_work),
        cmocka_unit_test(full_submissions_run_in_order_with_their_own_arguments),
        cmocka_unit_test(what_is_not_submitted_never_runs),
        cmocka_unit_test(a_wait_can_time_out_and_be_repeated),
        cmocka_unit_test(a_binary_loads_without_its_source),
        cmocka_unit_test(a_failed_build_says_why),
        cmocka_unit_test(a_required_subgroup_size_is_what_runs),
    };
    print_message("%s (%s, %s memory): subgroups of %u, %u matrix shapes. %s\n", facts->name,
                  facts->driver_version, facts->unified_memory ? "unified" : "separate",
                  facts->subgroup_size, facts->matrix_shape_count, facts->no_matrix_reason);
    const ak_program_source source = tiny_source(backend->api);
    if (backend->device_open(instance, index, &device) != AK_OK ||
        backend->program_build(device, &source, &program, &binary) != AK_OK) {
        print_error("%s\n", ak_last_error());
        return 1;
    }
    const int failures = cmocka_run_group_tests_name(facts->name, tests, NULL, NULL);
    ak_free(binary.data);
    backend->program_destroy(program);
    backend->device_close(device);
    return failures;
}

static int test_backend(const ak_backend *chosen)
{
    backend = chosen;
    ak_backend_instance *instance = NULL;
    if (backend->instance_create(NULL, &instance) != AK_OK) {
        print_error("%s\n", ak_last_error());
        return 1;
    }
    int failures = 0, tested = 0;
    for (uint32_t index = 0; index < backend->device_count(instance); index++) {
        facts = backend->device_facts(instance, index);
        if (facts->unusable_reason[0])
            continue;
        tested++;
        failures += test_device(instance, index);
        if (backend->api == AK_API_VULKAN && facts->unified_memory) {
            /* Once more as a discrete GPU, whose staged copies would otherwise go untested. */
            ((ak_device_facts *)facts)->unified_memory = false;
            failures += test_device(instance, index);
        }
    }
    backend->instance_destroy(instance);
    return tested ? failures : 1;
}

int main(void)
{
    return test_backend(&ak_vulkan_backend) + test_backend(&ak_opencl_backend) != 0;
}
