/* Reading users' files: ordinary ones work, and damaged ones are refused with their cause. */
#include "files/problem_file.h"
#include "ops/attention/attention.h"
#include "support/scratch.h"
#include "support/system.h"
#include "support/text.h"

/* Headers are written with ' for ". */
#define ENTRY(name, dtype, shape, start, end) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" #start "," #end "]}"
#define QKV_OF(shape)              \
    ENTRY("q", "F16", shape, 0, 8) \
    "," ENTRY("k", "F16", shape, 8, 16) "," ENTRY("v", "F16", shape, 16, 24)
#define QKV QKV_OF("1,1,2,2")
#define PACKED_QKV QKV_OF("2,1,2")

enum {
    QKV_BYTES = 24
};

typedef struct sample {
    const char *header;
    size_t tail_bytes; /* of data after Q, K and V */
    int64_t tail[4];
    const char *cause;
    axis_layout layout;
} sample;

/* Writes the sample's first `limit` bytes and reads them back. */
static bool read_sample(scratch *place, const sample *file, size_t limit, tensor_set *subject)
{
    char bytes[1024] = {0};
    uint64_t length = strlen(file->header);
    memcpy(bytes, &length, sizeof length);
    for (size_t index = 0; index < length; index++) {
        bytes[8 + index] = file->header[index] == '\'' ? '"' : file->header[index];
    }
    memcpy(bytes + 8 + length + QKV_BYTES, file->tail, file->tail_bytes);
    size_t size = 8 + length + QKV_BYTES + file->tail_bytes;
    const char *path = scratch_path(place, "d\xc3\xa9j\xc3\xa0 vu.safetensors");
    assert_true(system_write_file(path, &(byte_span){bytes, size < limit ? size : limit}, 1));
    return tensor_set_read(subject, &attention_operation,
                           &(tensor_sources){.operands = &path, .count = 1}) &&
           problem_assemble(subject, &(problem){.options.layout = file->layout});
}

static void converts_what_the_library_takes_narrower_or_wider(void **state)
{
    static const sample file = {
        .header = "{'__metadata__':{'format':'pt'}," ENTRY("kv_lens", "I64", "1", 24, 32) "," ENTRY(
            "mask", "F64", "", 32, 40) "," ENTRY("sinks", "BF16", "1", 40, 42) "," QKV "}   ",
        .tail_bytes = 18,
        .tail = {2, 0x3fe0000000000000, 0xc0a0}};
    tensor_set subject;
    assert_true(read_sample(*state, &file, SIZE_MAX, &subject));
    assert_true(array_get(&subject.tensors[ATTENTION_KV_LENS], 0) == 2);
    assert_true(array_get(&subject.tensors[ATTENTION_MASK], 0) == 0.5);
    assert_int_equal(subject.tensors[ATTENTION_SINKS].dtype, AK_F32);
    assert_true(array_get(&subject.tensors[ATTENTION_SINKS], 0) == -5);
    tensor_set_free(&subject);
}

/* clang-format off */
#define BAD(its_cause, entries, ...) {.cause = its_cause, .header = "{" entries "}", __VA_ARGS__}
#define TAIL(bytes, ...) .tail_bytes = bytes, .tail = {__VA_ARGS__}
#define NO_TAIL .tail_bytes = 0
#define THD .layout = LAYOUT_THD

static const sample bad_files[] = {
    BAD("not valid JSON", QKV "}x{", NO_TAIL),
    BAD("belong to no tensor", QKV, TAIL(4, 0)),
    BAD("named \"maks\"", QKV "," ENTRY("maks", "F16", "1,1,2,2", 24, 32), TAIL(8, 0)),
    BAD("listed twice", QKV "," ENTRY("q", "F16", "1,1,2,2", 24, 32), TAIL(8, 0)),
    BAD("overlap", QKV "," ENTRY("sinks", "F32", "1", 20, 24), NO_TAIL),
    BAD("k is missing", ENTRY("q", "F16", "1,1,6,2", 0, 24), NO_TAIL),
    BAD("truncated", ENTRY("q", "F32", "1000000,1000000", 0, 4000000000000), NO_TAIL),
    BAD("too large", ENTRY("q", "F32", "4294967296,4294967296", 0, 0), NO_TAIL),
    BAD("need 16 bytes", ENTRY("q", "F32", "4", 0, 24), NO_TAIL),
    BAD("whole numbers", ENTRY("q", "F32", "-6", 0, 24), NO_TAIL),
    BAD("whole numbers", ENTRY("q", "F32", "1.5,4", 0, 24), NO_TAIL),
    BAD("at most 4", ENTRY("q", "F32", "1,1,1,1,6", 0, 24), NO_TAIL),
    BAD("data_offsets", ENTRY("q", "F32", "6", 24, 0), NO_TAIL),
    BAD("dtype is F8_E9M9", ENTRY("q", "F8_E9M9", "24", 0, 24), NO_TAIL),
    BAD("dtype is missing", "'q':7", NO_TAIL),
    BAD("must be 4-D", PACKED_QKV, NO_TAIL),
    BAD("only 0 and 1", QKV "," ENTRY("mask", "I32", "2", 24, 32), TAIL(8, 2)),
    BAD("does not broadcast", QKV "," ENTRY("mask", "BOOL", "3", 24, 27), TAIL(3, 0)),
    BAD("sinks has the shape (2)", QKV "," ENTRY("sinks", "F32", "2", 24, 32), TAIL(8, 0)),
    BAD("does not fit", QKV "," ENTRY("kv_lens", "I64", "1", 24, 32), TAIL(8, 0x100000001)),
    BAD("kv_lens is 3", QKV "," ENTRY("kv_lens", "I64", "1", 24, 32), TAIL(8, 3)),
    BAD("page_table is 1", QKV "," ENTRY("page_table", "I64", "1,1", 24, 32), TAIL(8, 1)),
    BAD("needs --layout thd", PACKED_QKV "," ENTRY("cu_seqlens_q", "I64", "2", 24, 40), TAIL(16, 0, 2)),
    BAD("needs cu_seqlens_q", PACKED_QKV, THD),
    BAD("ends at 3", PACKED_QKV "," ENTRY("cu_seqlens_q", "I64", "2", 24, 40), THD, TAIL(16, 0, 3)),
    BAD("decreases", PACKED_QKV "," ENTRY("cu_seqlens_q", "I64", "3", 24, 48), THD, TAIL(24, 0, 3, 2)),
};
/* clang-format on */

static void names_the_file_and_the_cause(void **state)
{
    for (const sample *file = bad_files; file < bad_files + COUNT_OF(bad_files); file++) {
        tensor_set subject;
        assert_false(read_sample(*state, file, SIZE_MAX, &subject));
        expect_text(failure_message(), file->cause);
        expect_text(failure_message(), "vu.safetensors");
        tensor_set_free(&subject);
    }
}

static void refuses_every_truncation(void **state)
{
    static const sample file = {.header = "{" QKV "}"};
    size_t whole = 8 + strlen(file.header) + QKV_BYTES;
    for (size_t limit = 0; limit <= whole; limit++) {
        tensor_set subject;
        assert_int_equal(read_sample(*state, &file, limit, &subject), limit == whole);
        if (limit < whole) {
            expect_text(failure_message(), limit < 8 ? "too few" : "truncated");
        }
        tensor_set_free(&subject);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(converts_what_the_library_takes_narrower_or_wider),
        scratch_test(names_the_file_and_the_cause),
        scratch_test(refuses_every_truncation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
