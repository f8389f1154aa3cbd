/* Whatever happens to the cache, the answer is right. The fake drivers complain of any bytes that
 * they did not make themselves. */
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/app.h"
#include "program/envelope.h"

enum {
    EDGE_BYTES = 64, /* every byte at either end of an entry is damaged, and a sample between */
    SAMPLE_COUNT = 48,
    PROCESS_COUNT = 8,
    ROUND_COUNT = 5
};

static app user;

/* One start of the application, with nothing left of the last but the disk. */
static uint64_t start_and_count_compiled(void)
{
    ak_cache_info info = {.struct_size = sizeof info};
    user.told[0] = '\0';
    user.place->warning_count = 0;
    expect_ok(app_compute(&user));
    expect_ok(ak_cache_get_info(user.own.context, &info));
    app_release(&user.own, NULL);
    assert_int_equal(fault_take_complaints(), 0);
    return info.compiled;
}

static void expect_warm(void)
{
    assert_int_equal(start_and_count_compiled(), 0);
    assert_int_equal(user.place->warning_count, 0);
}

static void expect_cold_with_warning(const char *part)
{
    assert_int_equal(start_and_count_compiled(), 1);
    assert_true(user.place->warning_count > 0);
    expect_text(user.place->last_warning, part);
}

/* One program, which planning does not run: a forked process has none of the driver's threads. */
static int set_up(void **state)
{
    const int result = scratch_set_up(state);
    user = (app){.place = *state, .work = workload_named("kv-append")};
    fault_describe("the cache on %s", app_api);
    assert_int_equal(start_and_count_compiled(), 1);
    return result;
}

static int tear_down(void **state)
{
    fault_disarm();
    driver_disguise = (disguise){0};
    app_release(&user.own, NULL);
    return scratch_tear_down(state);
}

/* ---- Damage ---- */

static char entry_path[AK_PATH_BYTES];

static void note_entry(const char *path)
{
    snprintf(entry_path, sizeof entry_path, "%s", path);
}

static ak_bytes read_entry(void)
{
    ak_bytes file;
    assert_int_equal(app_visit_cache(&user, ".akc", note_entry), 1);
    expect_ok(ak_file_read(entry_path, 1 << 24, &file));
    return file;
}

static void cut_short(ak_bytes *file, size_t place)
{
    file->size = place;
}

static void zero_the_rest(ak_bytes *file, size_t place)
{
    memset((char *)file->data + place, 0, file->size - place);
}

static void flip_a_bit(ak_bytes *file, size_t place)
{
    ((unsigned char *)file->data)[place] ^= 1 << place % 8;
}

static void damage_everywhere(void (*damage)(ak_bytes *file, size_t place))
{
    const ak_bytes whole = read_entry();
    ak_free(whole.data);
    for (size_t place = 0; place < whole.size; place++) {
        const bool is_at_edge = place < EDGE_BYTES || place + EDGE_BYTES >= whole.size;
        if (!is_at_edge && place % (whole.size / SAMPLE_COUNT) != 0)
            continue;
        ak_bytes file = read_entry();
        assert_int_equal(file.size, whole.size);
        damage(&file, place);
        expect_ok(ak_file_write(entry_path, file.data, file.size));
        ak_free(file.data);
        expect_cold_with_warning("ignoring the cache entry");
    }
    expect_warm();
}

static void cache_entry_truncated(void **state)
{
    (void)state;
    damage_everywhere(cut_short);
}

static void cache_entry_zeroed(void **state)
{
    (void)state;
    damage_everywhere(zero_the_rest);
}

static void cache_entry_with_a_flipped_bit(void **state)
{
    (void)state;
    damage_everywhere(flip_a_bit);
}

/* Shows that the fake drivers do watch: damage under a checksum that fits must reach them. */
static void cache_entry_that_the_driver_refuses(void **state)
{
    (void)state;
    ak_bytes file = read_entry(), sealed;
    const char *key = (char *)file.data + file.size;
    while (strncmp(--key, " kv-append ", strlen(" kv-append ")) != 0)
        continue;
    key -= 32; /* the digits of the source's hash */
    ak_cache_entry entry;
    expect_ok(ak_envelope_open(key, &file, &entry));
    flip_a_bit(&entry.payload, entry.payload.size / 2);
    expect_ok(ak_envelope_seal(key, &entry, &sealed));
    expect_ok(ak_file_write(entry_path, sealed.data, sealed.size));
    ak_free(sealed.data);
    ak_free(file.data);

    fault_describe("as this test intends");
    expect_ok(app_compute(&user));
    assert_int_equal(fault_take_complaints(), 1);
    expect_text(user.place->last_warning, "the driver refused");
    app_release(&user.own, NULL);
    expect_warm();
}

/* ---- The surroundings ---- */

static void cache_of_another_driver(void **state)
{
    (void)state;
    driver_disguise.new_version = "99.0";
    assert_int_equal(start_and_count_compiled(), 1);
    expect_warm();
    driver_disguise.new_version = NULL;
    expect_warm();
    assert_int_equal(app_visit_cache(&user, ".akc", NULL), 2);
}

static void cache_on_a_full_disk(void **state)
{
    (void)state;
    fault_arm(FAULT_FULL_DISK, 1, true);
    expect_warm();
    app_empty_cache(&user);
    expect_cold_with_warning("No space left");
    assert_int_equal(app_remove_temporaries(&user), 0);
    fault_disarm();
    assert_int_equal(start_and_count_compiled(), 1);
    expect_warm();
}

/* Root is bound by permissions too, on this thread, while it lacks this capability. */
static void obey_permissions(bool obeys)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    const unsigned overrides = 1u << CAP_DAC_OVERRIDE | 1u << CAP_DAC_READ_SEARCH;
    sets[0].effective = sets[0].permitted & ~(obeys ? overrides : 0);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

static void cache_that_is_read_only(void **state)
{
    scratch *place = *state;
    obey_permissions(true);
    assert_int_equal(chmod(scratch_path(place, "cache"), S_IRUSR | S_IXUSR), 0);
    expect_warm();
    driver_disguise.new_version = "99.0";
    expect_cold_with_warning("Permission denied");

    /* Nor can anything be made or seen in its parent, where the tuning would be. */
    assert_int_equal(chmod(scratch_path(place, "cache"), S_IRWXU), 0);
    assert_int_equal(chmod(place->directory, 0), 0);
    expect_ok(app_compute(&user));
    expect_text(place->last_warning, "Permission denied");
    assert_int_equal(chmod(place->directory, S_IRWXU), 0);
    obey_permissions(false);
    assert_int_equal(fault_take_complaints(), 0);
}

static void cache_without_a_home(void **state)
{
    static const char *const names[] = {"HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME",
                                        "ATTNKIT_CACHE_DIR", "ATTNKIT_TUNING_FILE"};
    static char values[AK_COUNT(names)][AK_PATH_BYTES];
    scratch *place = *state;
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE,
                                      .log = place->logger.callback,
                                      .log_user = place,
                                      .timeout_ms = FAULT_TIMEOUT_NS / 1000000};
    ak_cache_info info = {.struct_size = sizeof info};
    for (size_t index = 0; index < AK_COUNT(names); index++)
        if (ak_environment_get(names[index], values[index]))
            unsetenv(names[index]);
    expect_ok(ak_context_create(&params, &user.own.context));
    expect_text(place->last_warning, "no home directory");
    expect_ok(app_compute(&user));
    expect_ok(ak_cache_get_info(user.own.context, &info));
    assert_true(!info.directory && info.compiled == 1);
    expect_ok(ak_cache_clear(user.own.context));
    expect_error(ak_tuning_save(user.own.plans[0], NULL), AK_ERROR_IO, "no home directory");
    for (size_t index = 0; index < AK_COUNT(names); index++)
        if (values[index][0])
            setenv(names[index], values[index], 1);
    assert_int_equal(fault_take_complaints(), 0);
}

/* ---- Other processes ---- */

/* The child waits until `gate` is closed, and exits with 0 if it planned with no warning. */
static pid_t plan_in_a_child(const int gate[2], unsigned kill_at)
{
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    alarm(120);
    char byte;
    if (gate && (close(gate[1]) != 0 || read(gate[0], &byte, 1) != 0))
        _exit(2);
    fault_arm(kill_at ? FAULT_KILL : FAULT_NONE, kill_at, false);
    user.place->warning_count = 0;
    _exit(app_plan(&user) != AK_OK || user.place->warning_count > 0 || fault_take_complaints() > 0);
}

static int wait_for(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void cache_writer_killed_at_every_step(void **state)
{
    (void)state;
    unsigned half_written_count = 0;
    for (unsigned step = 1;; step++) {
        app_empty_cache(&user);
        const int status = wait_for(plan_in_a_child(NULL, step));
        if (status == 0)
            break;
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        start_and_count_compiled();
        assert_int_equal(user.place->warning_count, 0);
        expect_warm();
        half_written_count += app_visit_cache(&user, AK_TEMPORARY_SUFFIX, NULL);
        expect_ok(app_create_context(&user));
        expect_ok(ak_cache_clear(user.own.context));
        app_release(&user.own, NULL);
        assert_int_equal(app_remove_temporaries(&user), 0);
    }
    assert_true(half_written_count > 0);
}

static void cache_shared_by_processes(void **state)
{
    for (int round = 0; round < ROUND_COUNT; round++) {
        pid_t children[PROCESS_COUNT];
        int gate[2];
        app_empty_cache(&user);
        assert_int_equal(rmdir(scratch_path(*state, "cache")), 0);
        assert_int_equal(pipe(gate), 0);
        for (size_t index = 0; index < PROCESS_COUNT; index++)
            children[index] = plan_in_a_child(gate, 0);
        close(gate[0]);
        close(gate[1]);
        for (size_t index = 0; index < PROCESS_COUNT; index++)
            assert_int_equal(wait_for(children[index]), 0);
        expect_warm();
        assert_int_equal(app_visit_cache(&user, ".akc", NULL), 1);
        assert_int_equal(app_remove_temporaries(&user), 0);
    }
}

int run_cache_tests(void)
{
#define cache_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        cache_test(cache_entry_truncated),
        cache_test(cache_entry_zeroed),
        cache_test(cache_entry_with_a_flipped_bit),
        cache_test(cache_entry_that_the_driver_refuses),
        cache_test(cache_of_another_driver),
        cache_test(cache_on_a_full_disk),
        cache_test(cache_that_is_read_only),
        cache_test(cache_without_a_home),
        cache_test(cache_writer_killed_at_every_step),
        cache_test(cache_shared_by_processes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
