/* Find or build, over a backend that only counts what it is asked to do. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/os.h"
#include "program/program.h"
#include "support/scratch.h"

static struct fake_driver {
    const char *identity;
    ak_status build_status, load_status;
    atomic_int build_count, load_count;
    atomic_bool is_holding; /* a program named "held" stays in the compiler meanwhile */
    atomic_bool has_given_up;
} driver;

static const char *fake_identity(const ak_backend_device *device)
{
    (void)device;
    return driver.identity;
}

static ak_status fake_build(ak_backend_device *device, const ak_program_source *source,
                            ak_backend_program **program, ak_bytes *binary)
{
    (void)device;
    driver.build_count++;
    const uint64_t deadline_ns = ak_now_ns() + UINT64_C(20000000000);
    while (strcmp(source->name, "held") == 0 && driver.is_holding && !driver.has_given_up) {
        driver.has_given_up = ak_now_ns() > deadline_ns;
        ak_sleep_us(1000);
    }
    if (driver.build_status != AK_OK)
        return ak_fail(driver.build_status, "the compiler said no");
    *program = ak_allocate(1, 1);
    *binary = (ak_bytes){ak_copy_string(source->text), strlen(source->text)};
    return AK_OK;
}

static ak_status fake_load(ak_backend_device *device, const ak_program_source *source,
                           const ak_bytes *binary, ak_backend_program **program)
{
    (void)device;
    driver.load_count++;
    assert_int_equal(binary->size, strlen(source->text));
    assert_memory_equal(binary->data, source->text, binary->size);
    if (driver.load_status != AK_OK)
        return ak_fail(driver.load_status, "the driver said no");
    *program = ak_allocate(1, 1);
    return AK_OK;
}

static void fake_destroy(ak_backend_program *program)
{
    ak_free(program);
}

static const ak_backend backend = {.api = AK_API_OPENCL,
                                   .name = "fake",
                                   .device_identity = fake_identity,
                                   .program_build = fake_build,
                                   .program_load = fake_load,
                                   .program_destroy = fake_destroy};

static ak_cache *cache;
static ak_program_store *store;

static void shut_down(void)
{
    ak_program_store_destroy(store);
    ak_cache_destroy(cache);
    store = NULL;
    cache = NULL;
}

/* As a new process would: nothing is left but the disk. */
static void restart(scratch *place)
{
    shut_down();
    expect_ok(ak_cache_create(place->directory, 1 << 20, &place->logger, &cache));
    expect_ok(ak_program_store_create(&backend, NULL, cache, &place->logger, &store));
}

static int set_up(void **state)
{
    driver = (struct fake_driver){.identity = "driver 1"};
    const int result = scratch_set_up(state);
    restart(*state);
    return result;
}

static int tear_down(void **state)
{
    shut_down();
    return scratch_tear_down(state);
}

typedef struct request {
    const char *name;
    uint32_t tile;
    ak_status status;
    ak_program *program;
    bool compiled;
} request;

static void *serve(void *user)
{
    request *asked = user;
    ak_program_spec spec = {.name = asked->name, .file = "cl/prelude.cl"};
    ak_spec_define(&spec, "TILE", asked->tile);
    asked->status = ak_program_get(store, &spec, &asked->program, &asked->compiled);
    return NULL;
}

static request get(uint32_t tile)
{
    request asked = {.name = "plain", .tile = tile};
    serve(&asked);
    return asked;
}

static void a_program_is_compiled_once_for_each_source_and_driver(void **state)
{
    const request first = get(1), again = get(1);
    assert_true(first.compiled && !again.compiled);
    assert_ptr_equal(first.program, again.program);
    assert_true(get(2).compiled);
    assert_int_equal(ak_program_store_count(store), 2);

    restart(*state);
    assert_false(get(1).compiled);
    driver.identity = "driver 2";
    assert_true(get(2).compiled);
    ak_cache_info info;
    expect_ok(ak_cache_describe(cache, &info));
    assert_true(info.hits == 1 && info.compiled == 1 && info.entry_count == 3);
}

static void a_binary_that_the_driver_refuses_is_rebuilt(void **state)
{
    scratch *place = *state;
    expect_ok(get(1).status);
    restart(place);
    driver.load_status = AK_ERROR_COMPILE;
    const request rebuilt = get(1);
    assert_true(rebuilt.status == AK_OK && rebuilt.compiled);
    expect_text(place->last_warning, "the driver said no");
}

static void only_compile_errors_are_remembered(void **state)
{
    driver.build_status = AK_ERROR_COMPILE;
    expect_error(get(1).status, AK_ERROR_COMPILE, "the compiler said no");
    driver.build_status = AK_ERROR_OUT_OF_MEMORY;
    expect_error(get(2).status, AK_ERROR_OUT_OF_MEMORY, "the compiler said no");
    driver.build_status = AK_BUILD_UNEXPLAINED;
    expect_error(get(2).status, AK_ERROR_COMPILE, "the compiler said no");
    driver.build_status = AK_OK;
    expect_ok(get(2).status);

    restart(*state);
    ak_set_error("something else");
    expect_error(get(1).status, AK_ERROR_COMPILE, "the compiler said no");
    assert_int_equal(driver.build_count, 4);
}

static void a_note_stays_with_its_binary(void **state)
{
    uint32_t note = 42;
    assert_false(ak_program_load_note(store, get(1).program, &note, sizeof note));
    ak_program_save_note(store, get(1).program, &note, sizeof note);
    restart(*state);
    note = 0;
    assert_false(ak_program_load_note(store, get(1).program, &note, sizeof note - 1));
    assert_false(ak_program_load_note(store, get(2).program, &note, sizeof note));
    assert_true(ak_program_load_note(store, get(1).program, &note, sizeof note));
    assert_int_equal(note, 42);
    assert_int_equal(driver.load_count, 1);
}

static void a_build_holds_up_only_those_who_want_it(void **state)
{
    (void)state;
    request requests[2] = {{.name = "held"}, {.name = "held"}};
    pthread_t threads[2];
    driver.is_holding = true;
    for (size_t index = 0; index < 2; index++)
        assert_int_equal(pthread_create(&threads[index], NULL, serve, &requests[index]), 0);
    for (int wait = 0; driver.build_count == 0 && wait < 20000; wait++)
        ak_sleep_us(1000);
    const request other = get(1);
    driver.is_holding = false;
    for (size_t index = 0; index < 2; index++)
        pthread_join(threads[index], NULL);

    expect_ok(other.status);
    assert_false(driver.has_given_up);
    assert_int_equal(driver.build_count, 2);
    assert_non_null(requests[0].program);
    assert_ptr_equal(requests[0].program, requests[1].program);
    assert_true(requests[0].compiled != requests[1].compiled);
}

int main(void)
{
#define store_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        store_test(a_program_is_compiled_once_for_each_source_and_driver),
        store_test(a_binary_that_the_driver_refuses_is_rebuilt),
        store_test(only_compile_errors_are_remembered),
        store_test(a_note_stays_with_its_binary),
        store_test(a_build_holds_up_only_those_who_want_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
