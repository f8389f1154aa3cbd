/* Locks and private files, on every platform. */
#include <pthread.h>
#ifdef _WIN32
#include <aclapi.h>
#else
#include <sys/stat.h>
#endif

#include "support/scratch.h"

enum {
    THREADS = 4,
    TURNS = 25
};

static ak_status add_a_byte(const char *path)
{
    ak_lock lock;
    ak_bytes contents;
    AK_TRY(ak_file_lock(path, 60000, &lock));
    ak_status status = ak_file_read(path, 1 << 10, &contents);
    if (status == AK_OK)
        status = ak_file_write_durably(path, contents.data, contents.size + 1);
    ak_file_unlock(&lock);
    ak_free(contents.data);
    return status;
}

static void *take_turns(void *path)
{
    for (int turn = 0; turn < TURNS && add_a_byte(path) == AK_OK; turn++)
        ;
    return NULL;
}

static void writers_take_turns(void **state)
{
    scratch *place = *state;
    pthread_t threads[THREADS];
    ak_file_info info;
    scratch_write(place, "count", "");
    for (size_t index = 0; index < THREADS; index++)
        assert_int_equal(pthread_create(&threads[index], NULL, take_turns, place->path), 0);
    for (size_t index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    assert_true(ak_file_inspect(place->path, &info));
    assert_int_equal(info.size_bytes, THREADS * TURNS);
}

static void only_a_living_holder_keeps_a_lock(void **state)
{
    ak_lock first, second;
    ak_file_info info;
    scratch_write(*state, "file" AK_LOCK_SUFFIX, "");
    const char *path = scratch_path(*state, "file");
    expect_ok(ak_file_lock(path, 0, &first));
    expect_error(ak_file_lock(path, 1, &second), AK_ERROR_IO, "another writer has held");
    ak_file_unlock(&first);
    assert_false(ak_file_inspect(first.path, &info));
    expect_error(ak_file_lock(scratch_path(*state, "absent/file"), 60000, &first), AK_ERROR_IO,
                 "No such file");
}

static void let_others_write(const char *path)
{
#ifdef _WIN32
    wchar_t wide[AK_PATH_BYTES];
    ACL *list = NULL;
    DWORD everyone[SECURITY_MAX_SID_SIZE / sizeof(DWORD)], size_bytes = sizeof everyone;
    assert_true(CreateWellKnownSid(WinWorldSid, NULL, everyone, &size_bytes));
    EXPLICIT_ACCESSW entry = {FILE_ALL_ACCESS, GRANT_ACCESS, NO_INHERITANCE, {0}};
    BuildTrusteeWithSidW(&entry.Trustee, everyone);
    assert_int_equal(SetEntriesInAclW(1, &entry, NULL, &list), ERROR_SUCCESS);
    assert_true(MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, AK_PATH_BYTES));
    assert_int_equal(SetNamedSecurityInfoW(wide, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL,
                                           NULL, list, NULL),
                     ERROR_SUCCESS);
    LocalFree(list);
#else
    assert_int_equal(chmod(path, 0660), 0);
#endif
}

static void a_file_that_others_may_write_is_not_private(void **state)
{
    ak_bytes contents;
    const char *path = scratch_write(*state, "file", "code");
    expect_ok(ak_file_read_private(path, 4, &contents));
    assert_string_equal(contents.data, "code");
    ak_free(contents.data);
    let_others_write(path);
    expect_error(ak_file_read_private(path, 4, &contents), AK_ERROR_IO, "another user");
    assert_null(contents.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(writers_take_turns),
        scratch_test(only_a_living_holder_keeps_a_lock),
        scratch_test(a_file_that_others_may_write_is_not_private),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
