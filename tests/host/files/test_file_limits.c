/* Both sides of every limit in docs/files.md that the command's readers keep. */
#include "files/catalog.h"
#include "files/json_file.h"
#include "files/shard.h"
#include "model/model.h"
#include "report/changes.h"
#include "support/random.h"
#include "support/repeated.h"
#include "support/scratch.h"
#include "support/zip.h"

#include <stdlib.h>
#include <sys/stat.h>

#define expect_refusal(call, part)            \
    do {                                      \
        assert_false(call);                   \
        expect_text(failure_message(), part); \
    } while (0)

/* Frees the text. */
static const char *save(scratch *place, const char *name, bool with_length, text *contents)
{
    uint64_t length = contents->length;
    const byte_span spans[] = {{&length, with_length ? sizeof length : 0},
                               {contents->bytes, contents->length}};
    assert_true(system_write_file(scratch_path(place, name), spans, COUNT_OF(spans)));
    text_free(contents);
    return place->path;
}

static bool lists(const char *path)
{
    stored_list list = {0};
    bool listed = catalog_add(path, &list);
    stored_list_free(&list);
    return listed;
}

static bool loads(const char *path)
{
    stored_list list = {0};
    array tensor = {0};
    bool loaded = catalog_add(path, &list) && stored_load(list.items, false, &tensor);
    array_free(&tensor);
    stored_list_free(&list);
    return loaded;
}

static bool reads_object(const char *path)
{
    cJSON *root = json_read_object(path);
    cJSON_Delete(root);
    return root != NULL;
}

static bool reads_report(const char *path)
{
    cJSON *report = changes_read_report(path);
    cJSON_Delete(report);
    return report != NULL;
}

/* ---- JSON, in a file of its own and as a safetensors header ---- */

#define EMPTY_TENSOR "{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[0,0]}"
#define HEADER_START "{\"q\":" EMPTY_TENSOR ",\"__metadata__\":"

enum {
    HEADER_START_VALUES = 8
};

static void nest(text *out, size_t depth)
{
    add_repeated(out, "[", depth - 1);
    text_add(out, "\"[{\\\"[\"");
    add_repeated(out, "]", depth - 1);
}

static void fill_with_values(text *out, size_t count)
{
    text_add(out, "[[ ],\",,\"");
    add_repeated(out, ",0", count - HEADER_START_VALUES - 3);
    text_add(out, "]");
}

static void pad(text *out, size_t size_bytes)
{
    text_add(out, "0%*s", (int)(size_bytes - out->length - 2), "");
}

static void json_has_a_depth_a_count_and_a_size(void **state)
{
    static const struct {
        void (*add)(text *out, size_t amount);
        size_t limit;
        const char *causes[2];
    } limits[] = {{nest, 64, {"more than 64 levels", "more than 64 levels"}},
                  {fill_with_values, 1000000, {"more than 1000000 values", "1000000 values"}},
                  {pad, 16 << 20, {"larger than 16 MiB", "the limit is 16777216"}}};
    for (size_t index = 0; index < 4 * COUNT_OF(limits); index++) {
        bool is_past = index & 1;
        bool is_header = index & 2;
        text json = {0};
        text_add(&json, HEADER_START);
        limits[index / 4].add(&json, limits[index / 4].limit + is_past);
        text_add(&json, "}");
        const char *path = save(*state, "input", is_header, &json);
        failure_set("none");
        assert_int_equal(is_header ? lists(path) : reads_object(path), !is_past);
        expect_text(failure_message(), is_past ? limits[index / 4].causes[is_header] : "none");
    }
}

static void utf16_keeps_its_letters_and_a_zero_byte_is_refused(void **state)
{
    static const uint16_t wide[] = {0xfeff, '{',    '"',    'a',    '"', ':', '"',
                                    0xe9,   0x2122, 0xd83d, 0xde00, '"', '}'};
    uint16_t swapped[COUNT_OF(wide)];
    for (size_t index = 0; index < COUNT_OF(wide); index++) {
        swapped[index] = (uint16_t)(wide[index] << 8 | wide[index] >> 8);
    }
    const char *path = scratch_path(*state, "wide.json");
    for (int order = 0; order < 2; order++) {
        assert_true(system_write_file(path, &(byte_span){order ? swapped : wide, sizeof wide}, 1));
        cJSON *root = json_read_object(path);
        assert_string_equal(json_text_at(root, "a"), "\xc3\xa9\xe2\x84\xa2\xf0\x9f\x98\x80");
        cJSON_Delete(root);
    }
    assert_true(system_write_file(path, &(byte_span){wide, 10 * sizeof *wide}, 1));
    expect_refusal(reads_object(path), "not valid UTF-16");
    assert_true(system_write_file(path, &(byte_span){"{}\0{}", 5}, 1));
    expect_refusal(reads_object(path), "a zero byte");
}

/* ---- Reports ---- */

#define REPORT_START "{\"schema\":1,\"command\":\"bench\",\"cases\":["
#define CASE_START "{\"name\":\"a\",\"status\":\"pass\",\"ms\":1,\"spread\":0"

static void a_report_has_a_count_of_cases(void **state)
{
    for (size_t count = 10000; count <= 10001; count++) {
        text report = {0};
        text_add(&report, REPORT_START CASE_START "}");
        add_repeated(&report, "," CASE_START "}", count - 1);
        text_add(&report, "]}");
        assert_int_equal(reads_report(save(*state, "report.json", false, &report)), count == 10000);
    }
    expect_text(failure_message(), "report.json: it has more than 10000 cases");
}

static cJSON *report_with_problem(scratch *place, const char *innermost)
{
    text report = {0};
    text_add(&report, REPORT_START CASE_START ",\"problem\":");
    add_repeated(&report, "{\"a\":", 58);
    text_add(&report, "%s", innermost);
    add_repeated(&report, "}", 58);
    text_add(&report, "}]}");
    return changes_read_report(save(place, "report.json", false, &report));
}

/* To compare them level by level in both directions would take 2^58 steps. */
static void nested_problems_pair_by_value(void **state)
{
    static const char *const problems[][2] = {{"{\"y\":[2,3],\"x\":1.0}", "same"},
                                              {"{\"x\":1,\"y\":[3,2]}", "new"},
                                              {"{\"y\":1,\"x\":[2,3]}", "new"},
                                              {"{\"x\":\"1\",\"y\":[2,3]}", "new"}};
    cJSON *before = report_with_problem(*state, "{\"x\":1,\"y\":[2,3]}");
    for (size_t index = 0; index < COUNT_OF(problems); index++) {
        cJSON *after = report_with_problem(*state, problems[index][0]);
        cJSON *changes = changes_find(before, after);
        assert_string_equal(json_text_at(json_at(changes, "cases")->child, "change"),
                            problems[index][1]);
        cJSON_Delete(changes);
        cJSON_Delete(after);
    }
    cJSON_Delete(before);
}

/* ---- Tensors ---- */

static void a_file_has_a_count_of_tensors(void **state)
{
    text npy = {0};
    npy_add_header(&npy, "<f4", 1, &(int64_t){0});
    zip_member *members = allocate(32769, sizeof *members);
    for (size_t count = 32768; count <= 32769; count++) {
        text header = {0};
        for (size_t index = 0; index < count; index++) {
            text_add(&header, "%c\"%zu\":" EMPTY_TENSOR, index ? ',' : '{', index);
            members[index] = (zip_member){.name = "q.npy", .contents = {npy.bytes, npy.length}};
        }
        text_add(&header, "}");
        assert_int_equal(lists(save(*state, "many.safetensors", true, &header)), count == 32768);
        assert_true(zip_write(scratch_path(*state, "many.npz"), members, count));
        assert_int_equal(lists(scratch_path(*state, "many.npz")), count == 32768);
    }
    expect_text(failure_message(), "many.npz: it holds more than 32768 tensors");
    free(members);
    text_free(&npy);
}

static void an_archive_has_a_size_of_directory(void **state)
{
    enum {
        ENTRY_BYTES = 1 << 15,
        ENTRY_COUNT = (16 << 20) / ENTRY_BYTES
    };
    text npy = {0};
    text name = {0};
    npy_add_header(&npy, "<f4", 1, &(int64_t){0});
    text_add(&name, "%*s", ENTRY_BYTES - 66, "q.npy"); /* zip_write adds 66 */
    zip_member members[ENTRY_COUNT + 1];
    for (size_t index = 0; index < COUNT_OF(members); index++) {
        members[index] = (zip_member){.name = name.bytes, .contents = {npy.bytes, npy.length}};
    }
    const char *path = scratch_path(*state, "long.npz");
    assert_true(zip_write(path, members, ENTRY_COUNT) && lists(path));
    assert_true(zip_write(path, members, ENTRY_COUNT + 1));
    expect_refusal(lists(path), "larger than 16 MiB");
    text_free(&name);
    text_free(&npy);
}

/* An empty tensor of that rank, with a header of at least that size. */
static const char *save_npy(scratch *place, size_t rank, size_t header_bytes)
{
    text fields = {0};
    text_add(&fields, "{'descr': '<i4', 'fortran_order': False, 'shape': (");
    add_repeated(&fields, "0,", rank);
    text_add(&fields, ")}");
    text_add(&fields, "%*s", header_bytes ? (int)(header_bytes - 12 - fields.length) : 0, "");
    uint32_t length = (uint32_t)fields.length;
    const byte_span spans[] = {{"\x93NUMPY\2\0", 8}, {&length, 4}, {fields.bytes, fields.length}};
    assert_true(system_write_file(scratch_path(place, "q.npy"), spans, COUNT_OF(spans)));
    text_free(&fields);
    return place->path;
}

static void a_tensor_has_a_rank_and_a_header_size(void **state)
{
    assert_true(loads(save_npy(*state, 4, 0)));
    expect_refusal(loads(save_npy(*state, 5, 0)), "5 axes, and at most 4");
    assert_true(lists(save_npy(*state, 32, 0)));
    expect_refusal(lists(save_npy(*state, 33, 0)), "at most 32 sizes");
    assert_true(loads(save_npy(*state, 1, 65536)));
    expect_refusal(lists(save_npy(*state, 1, 65537)), "the limit is 65536");
}

static void an_empty_tensor_has_a_span(void **state)
{
    for (int64_t past = 0; past <= 1; past++) {
        text npy = {0};
        npy_add_header(&npy, "<f4", 3, (const int64_t[]){4096, 0, 4096 + past});
        assert_int_equal(loads(save(*state, "q.npy", false, &npy)), !past);
    }
    expect_text(failure_message(), "(4096, 0, 4097) multiply to more than 16777216");
}

/* It says that it unpacks to `data_bytes`, but is noise that ends after 5 MiB. */
static const char *save_boastful_npz(scratch *place, int64_t data_bytes)
{
    const size_t word_count = (5 << 20) / sizeof(uint64_t);
    uint64_t *words = allocate(word_count, sizeof *words);
    for (size_t index = 0; index < word_count; index++) {
        words[index] = random_bits(1, index);
    }
    text header = {0};
    npy_add_header(&header, "|b1", 1, &data_bytes);
    memcpy(words, header.bytes, header.length);
    const zip_member member = {.name = "mask.npy",
                               .contents = {words, word_count * sizeof *words},
                               .deflated = true,
                               .claimed_bytes = header.length + (uint64_t)data_bytes};
    assert_true(zip_write(scratch_path(place, "mask.npz"), &member, 1));
    text_free(&header);
    free(words);
    return place->path;
}

static void compressed_data_expands_only_so_far(void **state)
{
    const int64_t limit_bytes = INT64_C(4) << 30;
    expect_refusal(loads(save_boastful_npz(*state, limit_bytes)),
                   array_check_room((uint64_t)limit_bytes) ? "is truncated" : "no room");
    expect_refusal(loads(save_boastful_npz(*state, limit_bytes + 1)), "save it uncompressed");

    /* Only the sizes are looked at before the file is opened. */
    stored_tensor stored = {.unpacked_bytes = UINT64_C(100) << 40,
                            .packed_bytes = UINT64_C(1) << 40};
    expect_refusal(stored_load(&stored, false, &(array){0}), "the host has no room");
    stored.packed_bytes--;
    expect_refusal(stored_load(&stored, false, &(array){0}), "the limit is 100 to 1");
}

static void members_cannot_share_their_data(void **state)
{
    char npy[2048] = {0};
    text header = {0};
    npy_add_header(&header, "|b1", 1, &(int64_t){1024});
    memcpy(npy, header.bytes, header.length);
    zip_member members[] = {{.name = "q.npy", .contents = {npy, header.length + 1024}},
                            {.name = "k.npy", .contents = {npy, header.length + 1024}}};
    const char *path = scratch_path(*state, "dump.npz");
    assert_true(zip_write(path, members, 2) && loads(path));
    members[1].repeats_previous = true;
    assert_true(zip_write(path, members, 2));
    expect_refusal(lists(path), "tensor k: its bytes overlap");
    text_free(&header);
}

/* ---- What is no file ---- */

static bool reads_config(const char *path)
{
    model *read = model_read(&(model_options){.config = path}, BASE_DECODER);
    bool is_read = read != NULL;
    free(read);
    return is_read;
}

static bool reads_shard(const char *path)
{
    shard tokens = {0};
    bool opened = shard_open(&tokens, path, 0, 1);
    shard_close(&tokens);
    return opened;
}

static void no_reader_waits_for_a_fifo_or_reads_a_device(void **state)
{
    static bool (*const readers[])(const char *path) = {lists, reads_object, reads_report,
                                                        reads_config, reads_shard};
    scratch *place = *state;
    assert_int_equal(mkfifo(scratch_path(place, "fifo"), S_IRWXU), 0);
    for (size_t index = 0; index < COUNT_OF(readers); index++) {
        expect_refusal(readers[index](place->path), "not a regular file");
        expect_refusal(readers[index]("/dev/zero"), "not a regular file");
        expect_refusal(readers[index](place->directory), "a directory");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(json_has_a_depth_a_count_and_a_size),
        scratch_test(utf16_keeps_its_letters_and_a_zero_byte_is_refused),
        scratch_test(a_report_has_a_count_of_cases),
        scratch_test(nested_problems_pair_by_value),
        scratch_test(a_file_has_a_count_of_tensors),
        scratch_test(an_archive_has_a_size_of_directory),
        scratch_test(a_tensor_has_a_rank_and_a_header_size),
        scratch_test(an_empty_tensor_has_a_span),
        scratch_test(compressed_data_expands_only_so_far),
        scratch_test(members_cannot_share_their_data),
        scratch_test(no_reader_waits_for_a_fifo_or_reads_a_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
