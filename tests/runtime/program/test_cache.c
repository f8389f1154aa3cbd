/* The disk cache: damage, the size cap, privacy and concurrent writers. */
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

#include "program/cache.h"
#include "program/cache_files.h"
#include "support/scratch.h"

enum {
    PAYLOAD_BYTES = 1000,
    ROOMY_BYTES = 1 << 20
};

static ak_cache *open_cache(scratch *place, uint64_t max_bytes)
{
    ak_cache *cache = NULL;
    expect_ok(ak_cache_create(place->directory, max_bytes, &place->logger, &cache));
    return cache;
}

static void store(ak_cache *cache, const char *key, char fill)
{
    char payload[PAYLOAD_BYTES];
    memset(payload, fill, sizeof payload);
    ak_cache_store(cache, key,
                   &(ak_cache_entry){.payload = {payload, sizeof payload}, .note = {&fill, 1}});
}

/* The byte that the entry was filled with; 0 for a miss, and '?' for anything else. */
static char load(ak_cache *cache, const char *key)
{
    ak_cache_entry entry;
    ak_bytes file;
    if (!ak_cache_load(cache, key, &entry, &file))
        return 0;
    char fill = '?';
    const char *payload = entry.payload.data;
    if (entry.payload.size == PAYLOAD_BYTES && entry.note.size == 1 &&
        memcmp(payload, payload + 1, PAYLOAD_BYTES - 1) == 0 &&
        *payload == *(char *)entry.note.data)
        fill = *payload;
    ak_free(file.data);
    return fill;
}

static const char *entry_path(scratch *place, const char *key)
{
    expect_ok(ak_cache_files_path(place->directory, key, place->path));
    return place->path;
}

static ak_cache_info describe(ak_cache *cache)
{
    ak_cache_info info;
    expect_ok(ak_cache_describe(cache, &info));
    return info;
}

static void set_time(const char *path, time_t seconds)
{
    assert_int_equal(utime(path, &(struct utimbuf){seconds, seconds}), 0);
}

static void every_damage_is_a_logged_miss(void **state)
{
    scratch *place = *state;
    ak_cache *cache = open_cache(place, ROOMY_BYTES);
    store(cache, "key", 'a');
    const char *path = entry_path(place, "key");
    ak_bytes good;
    expect_ok(ak_file_read(path, ROOMY_BYTES, &good));
    unsigned char *bytes = good.data;
    for (size_t index = 0; index < good.size; index++) {
        bytes[index] ^= 1u << index % 8;
        expect_ok(ak_file_write(path, bytes, good.size));
        assert_int_equal(load(cache, "key"), 0);
        bytes[index] ^= 1u << index % 8;
        expect_ok(ak_file_write(path, bytes, index));
        assert_int_equal(load(cache, "key"), 0);
    }
    expect_ok(ak_file_write(path, bytes, good.size + 1));
    assert_int_equal(load(cache, "key"), 0);
    assert_int_equal(place->warning_count, 2 * good.size + 1);
    expect_text(place->last_warning, path);

    expect_ok(ak_file_write(path, bytes, good.size));
    assert_int_equal(load(cache, "key"), 'a');
    expect_ok(ak_file_write(entry_path(place, "yek"), bytes, good.size));
    assert_int_equal(load(cache, "yek"), 0);
    expect_text(place->last_warning, "another program");
    ak_free(good.data);
    ak_cache_destroy(cache);
}

static void the_least_recently_used_go_first(void **state)
{
    scratch *place = *state;
    ak_cache *cache = open_cache(place, 4000);
    static const char *const keys[] = {"used", "stale", "recent"};
    for (size_t index = 0; index < AK_COUNT(keys); index++) {
        store(cache, keys[index], 'a');
        set_time(entry_path(place, keys[index]), (time_t)(1000 + index));
    }
    assert_int_equal(load(cache, "used"), 'a');
    store(cache, "new", 'b');
    assert_int_equal(load(cache, "stale"), 0);
    assert_int_equal(describe(cache).entry_count, 3);
    assert_int_equal(load(cache, "new"), 'b');
    ak_cache_destroy(cache);
}

static void the_cap_holds_after_every_store(void **state)
{
    const uint64_t max_bytes = 40000;
    ak_cache *cache = open_cache(*state, max_bytes);
    for (int index = 0; index < 200; index++) {
        char key[16];
        snprintf(key, sizeof key, "%d", index);
        store(cache, key, 'a');
        assert_int_equal(load(cache, key), 'a');
        assert_in_range(describe(cache).size_bytes, index > 40 ? max_bytes * 3 / 4 : 1, max_bytes);
    }
    ak_cache_destroy(cache);
}

static void an_entry_above_the_cap_is_not_stored(void **state)
{
    scratch *place = *state;
    ak_cache *cache = open_cache(place, PAYLOAD_BYTES);
    store(cache, "key", 'a');
    assert_int_equal(describe(cache).entry_count, 0);
    expect_text(place->last_warning, "exceed the cap");
    ak_cache_destroy(cache);
}

/* A scan shows itself by removing an abandoned temporary file. */
static void most_stores_do_not_scan(void **state)
{
    scratch *place = *state;
    const char *name = "0123456789abcdef0123456789abcdef.akc.1-2-3.tmp";
    ak_cache *cache = open_cache(place, ROOMY_BYTES), *later = open_cache(place, ROOMY_BYTES);
    scratch_write(place, name, "being written");
    store(cache, "first", 'a');
    set_time(place->path, 1000);
    store(cache, "second", 'a');
    assert_int_equal(access(place->path, F_OK), 0);
    store(later, "third", 'a');
    assert_int_equal(access(place->path, F_OK), -1);
    ak_cache_destroy(cache);
    ak_cache_destroy(later);
}

static void clearing_spares_other_files(void **state)
{
    scratch *place = *state;
    static const char *const names[] = {"notes.akc", "draft.tmp",
                                        "0123456789abcdef0123456789abcdef",
                                        "0123456789abcdef0123456789abcdef.akc.copy"};
    ak_cache *cache = open_cache(place, ROOMY_BYTES);
    for (size_t index = 0; index < AK_COUNT(names); index++)
        scratch_write(place, names[index], "mine");
    store(cache, "key", 'a');
    assert_int_equal(describe(cache).entry_count, 1);
    expect_ok(ak_cache_remove_entries(cache));
    assert_int_equal(load(cache, "key"), 0);
    for (size_t index = 0; index < AK_COUNT(names); index++)
        assert_int_equal(access(scratch_path(place, names[index]), F_OK), 0);
    ak_cache_destroy(cache);
}

#ifndef _WIN32 /* which has neither modes nor a limit on a file's size */
static void only_private_files_are_trusted(void **state)
{
    scratch *place = *state;
    ak_cache *cache;
    const char *directory = scratch_path(place, "made/for/it");
    expect_ok(ak_cache_create(directory, ROOMY_BYTES, &place->logger, &cache));
    store(cache, "key", 'a');
    char path[AK_PATH_BYTES];
    expect_ok(ak_cache_files_path(directory, "key", path));
    const char *const paths[] = {directory, path};
    for (size_t index = 0; index < AK_COUNT(paths); index++) {
        struct stat info;
        assert_int_equal(stat(paths[index], &info), 0);
        assert_int_equal(info.st_mode & 077, 0);
        assert_int_equal(chmod(paths[index], 0777), 0);
        assert_int_equal(load(cache, "key"), 0);
        assert_int_equal(place->warning_count, index + 1);
        assert_int_equal(chmod(paths[index], 0700), 0);
        assert_int_equal(load(cache, "key"), 'a');
    }
    ak_cache_destroy(cache);
}

/* The directory may be the group's, as it is after a plain mkdir on many systems. */
static void an_entry_that_another_could_have_written_is_a_miss(void **state)
{
    scratch *place = *state;
    ak_cache *cache = open_cache(place, ROOMY_BYTES);
    assert_int_equal(chmod(place->directory, 0775), 0);
    store(cache, "key", 'a');
    const char *path = entry_path(place, "key");
    assert_int_equal(chmod(path, 0644), 0);
    assert_int_equal(load(cache, "key"), 'a');
    assert_int_equal(chmod(path, 0660), 0);
    assert_int_equal(load(cache, "key"), 0);
    expect_text(place->last_warning, "another user could have written");
    store(cache, "key", 'b');
    assert_int_equal(load(cache, "key"), 'b');
    if (chown(path, getuid() + 1, getgid()) == 0) /* only root can */
        assert_int_equal(load(cache, "key"), 0);

    char moved[AK_PATH_BYTES];
    expect_ok(ak_path_join(moved, place->directory, "moved"));
    store(cache, "key", 'c');
    assert_int_equal(rename(path, moved), 0);
    assert_int_equal(symlink(moved, path), 0);
    assert_int_equal(load(cache, "key"), 0);
    ak_cache_destroy(cache);
}

static ak_status count_name(void *count, const char *name)
{
    *(int *)count += name[0] != '.';
    return AK_OK;
}

static void a_failed_write_leaves_the_old_entry_alone(void **state)
{
    scratch *place = *state;
    ak_cache *cache = open_cache(place, ROOMY_BYTES);
    store(cache, "key", 'a');
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){PAYLOAD_BYTES / 2, limit.rlim_max});
    store(cache, "key", 'b');
    setrlimit(RLIMIT_FSIZE, &limit);
    expect_text(place->last_warning, "cannot write");
    assert_int_equal(load(cache, "key"), 'a');
    int count = 0;
    expect_ok(ak_directory_list(place->directory, count_name, &count));
    assert_int_equal(count, 1);
    ak_cache_destroy(cache);
}
#endif

typedef struct rival {
    pthread_t thread;
    ak_cache *cache;
    char fill;
    int bad_load_count;
} rival;

static void *store_and_load(void *user)
{
    rival *self = user;
    for (int round = 0; round < 200; round++) {
        store(self->cache, "key", self->fill);
        self->bad_load_count += load(self->cache, "key") < 'a';
    }
    return NULL;
}

static void readers_never_see_half_a_write(void **state)
{
    scratch *place = *state;
    rival rivals[4];
    for (size_t index = 0; index < AK_COUNT(rivals); index++) {
        rival *added = &rivals[index];
        *added = (rival){.cache = open_cache(place, ROOMY_BYTES), .fill = (char)('a' + index)};
        assert_int_equal(pthread_create(&added->thread, NULL, store_and_load, added), 0);
    }
    int bad_load_count = 0;
    for (size_t index = 0; index < AK_COUNT(rivals); index++) {
        pthread_join(rivals[index].thread, NULL);
        bad_load_count += rivals[index].bad_load_count;
        ak_cache_destroy(rivals[index].cache);
    }
    assert_int_equal(bad_load_count, 0);
    assert_int_equal(place->warning_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_damage_is_a_logged_miss),
        scratch_test(the_least_recently_used_go_first),
        scratch_test(the_cap_holds_after_every_store),
        scratch_test(an_entry_above_the_cap_is_not_stored),
        scratch_test(most_stores_do_not_scan),
        scratch_test(clearing_spares_other_files),
#ifndef _WIN32
        scratch_test(only_private_files_are_trusted),
        scratch_test(an_entry_that_another_could_have_written_is_a_miss),
        scratch_test(a_failed_write_leaves_the_old_entry_alone),
#endif
        scratch_test(readers_never_see_half_a_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
