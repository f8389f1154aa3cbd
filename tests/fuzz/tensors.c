/* Tensor files, and on from them through all that `verify` does. */
#include "files/problem_file.h"
#include "files/shard.h"
#include "fuzz/fuzz.h"
#include "fuzz/tensor_seeds.h"
#include "report/json.h"
#include "report/verify.h"
#include "support/cases.h"
#include "verify/working_type.h"

#include <zlib.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_JUDGED_BYTES = 2048, /* of one tensor; beyond that the reference is merely slow */
    MAX_SEARCHED_BYTES = 256
};

static size_t largest_tensor_bytes(const problem *subject)
{
    size_t largest = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        size_t size_bytes = subject->tensors[slot].size_bytes;
        largest = size_bytes > largest ? size_bytes : largest;
    }
    return largest;
}

static void verify(const tensor_set *set, const problem_options *options, bool seeks_cause)
{
    verify_report report = {0};
    bool exact = false;
    (void)guess_working_type(set, &exact);
    if (submission_create(&report.given, set, options) &&
        largest_tensor_bytes(&report.given.subject) <= MAX_JUDGED_BYTES &&
        judge_submission(&report.given, UINT32_MAX, 0, &report.found)) {
        problem_add_notes(set, &report.given.subject, &report.notes);
        verify_print_results(&report, fuzz_sink());
        if (seeks_cause && largest_tensor_bytes(&report.given.subject) <= MAX_SEARCHED_BYTES) {
            report.causes = diagnose(&report.given, &report.found);
            verify_print_causes(&report, fuzz_sink());
        }
    }
    diagnosis_free(&report.causes);
    verdict_free(&report.found);
    submission_free(&report.given);
    text_free(&report.notes);
}

/* The options come from the file's checksum, so that the file alone repeats a run. */
static void read_as(const char *name, const char *const *operands, int count, byte_span contents)
{
    uLong choice = crc32_z(0, contents.data, contents.size_bytes);
    tensor_sources sources = {.operands = operands, .count = count, .with_results = true};
    tensor_set set;
    if (tensor_set_read(&set, operation_named(name), &sources)) {
        problem_options options = {0};
        if (strcmp(name, "attention") == 0) {
            options.own[ATTENTION_CAUSAL].set = choice & 1;
            options.layout_given = choice & 2;
            options.layout = (choice & 14) == 14 ? LAYOUT_BSHD : LAYOUT_BHSD;
            options.layout =
                set.tensors[ATTENTION_CU_SEQLENS_Q].dtype ? LAYOUT_THD : options.layout;
        }
        verify(&set, &options, (choice >> 4) % 32 == 0);
    } else {
        REQUIRE(strstr(failure_message(), strrchr(operands[0], '/')));
    }
    tensor_set_free(&set);
}

static void read_dump(const char *path, byte_span contents)
{
    static const char *const names[] = {"attention", "softmax", "linear-attention",
                                        "cross-entropy"};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        read_as(names[index], &path, 1, contents);
    }
}

static void read_npy(const char *path, byte_span contents)
{
    text operands[3] = {0};
    text_add(&operands[0], "x=%s", path);
    text_add(&operands[1], "out=%s", path);
    text_add(&operands[2], "mask=%s", path);
    const char *const words[] = {operands[0].bytes, operands[1].bytes, operands[2].bytes};
    read_as("softmax", words, COUNT_OF(words), contents);
    for (size_t index = 0; index < COUNT_OF(operands); index++) {
        text_free(&operands[index]);
    }
}

static void read_shard(const char *path, byte_span contents)
{
    const int32_t vocabulary_size = 1 << 30;
    shard tokens = {0};
    if (shard_open(&tokens, path, 0, vocabulary_size)) {
        uint64_t count = tokens.header.element_count;
        REQUIRE(count * sizeof(int32_t) < contents.size_bytes);
        for (uint64_t index = 0; index <= count; index++) {
            int32_t token = 0;
            REQUIRE(shard_read(&tokens, index, 1, &token) == (index < count));
            REQUIRE(token >= 0 && token < vocabulary_size);
        }
    } else {
        REQUIRE(strstr(failure_message(), path));
    }
    shard_close(&tokens);
}

/* ---- Keeping a format whole ---- */

/* Gives each tensor the offsets that its shape needs, and returns their end. */
static double lay_out(cJSON *header)
{
    double end = 0;
    for (cJSON *entry = header->child; entry; entry = entry->next) {
        const char *dtype = json_text_at(entry, "dtype");
        double bytes = fmax(strtod(dtype + strcspn(dtype, "123456789"), NULL) / 8, 1);
        const cJSON *size = NULL;
        cJSON_ArrayForEach(size, json_at(entry, "shape"))
        {
            bytes *= size->valuedouble;
        }
        if (json_at(entry, "data_offsets")) {
            cJSON_ReplaceItemInObject(entry, "data_offsets",
                                      cJSON_CreateDoubleArray((double[]){end, end + bytes}, 2));
            end += bytes;
        }
    }
    return end;
}

static bool mutate_safetensors(fuzz_input *input)
{
    uint64_t length = UINT64_MAX;
    const size_t start = sizeof length;
    memcpy(&length, input->bytes, input->size_bytes < start ? 0 : start);
    if (length > input->size_bytes - start || length == UINT64_MAX || fuzz_draw(input, 4) == 0) {
        return false;
    }
    fuzz_input json = *input;
    json.bytes = memcpy(allocate(input->capacity_bytes, 1), input->bytes + start, length);
    json.size_bytes = length;
    cJSON *header = fuzz_mutate_json(&json)
                        ? cJSON_ParseWithLength((const char *)json.bytes, json.size_bytes)
                        : NULL;
    double data_bytes = header ? lay_out(header) : 0;
    char *printed = cJSON_PrintUnformatted(header);
    bool fits = printed && start + strlen(printed) <= input->capacity_bytes;
    if (fits) {
        size_t old_bytes = input->size_bytes - start - length;
        memcpy(json.bytes, input->bytes + start + length, old_bytes);
        length = strlen(printed);
        size_t kept_bytes =
            (size_t)fmin(fmax(data_bytes, 0), (double)(input->capacity_bytes - start - length));
        memcpy(input->bytes, &length, start);
        memcpy(input->bytes + start, printed, length);
        memcpy(input->bytes + start + length, json.bytes, kept_bytes);
        input->size_bytes = start + length + kept_bytes;
    }
    cJSON_free(printed);
    cJSON_Delete(header);
    free(json.bytes);
    return fits;
}

static uint32_t number_at(const uint8_t *bytes, int size_bytes)
{
    return (uint32_t)npy_element_bits(&(npy_header){.element_bytes = size_bytes}, bytes);
}

/* Of the member that a directory entry describes, as the seeds lay it out. */
static void mend_checksum(const fuzz_input *input, uint8_t *entry)
{
    static uint8_t unpacked[1 << 16];
    const uint8_t *end = input->bytes + input->size_bytes;
    uint64_t sizes_at = 46 + number_at(entry + 28, 2) + 4;
    uint64_t start = (uint64_t)number_at(entry + 42, 4) + 30 + number_at(entry + 28, 2);
    if (sizes_at + 16 > (uint64_t)(end - entry) ||
        start + number_at(entry + sizes_at + 8, 4) > input->size_bytes) {
        return;
    }
    z_stream stream = {.next_in = input->bytes + start,
                       .avail_in = number_at(entry + sizes_at + 8, 4),
                       .next_out = unpacked,
                       .avail_out = sizeof unpacked};
    uint32_t checksum = (uint32_t)crc32_z(0, stream.next_in, stream.avail_in);
    if (entry[10] == Z_DEFLATED && inflateInit2(&stream, -MAX_WBITS) == Z_OK) {
        (void)inflate(&stream, Z_FINISH);
        checksum = (uint32_t)crc32_z(0, unpacked, stream.total_out);
        (void)inflateEnd(&stream);
    }
    memcpy(entry + 16, &checksum, sizeof checksum);
}

static bool mutate_npz(fuzz_input *input)
{
    bool mutated = fuzz_mutate_in_place(input);
    for (size_t at = 0; at + 46 <= input->size_bytes; at++) {
        if (input->bytes[at] == 'P' && memcmp(input->bytes + at, "PK\1\2", 4) == 0) {
            mend_checksum(input, input->bytes + at);
        }
    }
    return mutated;
}

const fuzz_target safetensors_target = {"safetensors", write_safetensors_seeds, read_dump,
                                        mutate_safetensors};
const fuzz_target npz_target = {"npz", write_npz_seeds, read_dump, mutate_npz};
const fuzz_target npy_target = {"npy", write_npy_seeds, read_npy, fuzz_mutate_in_place};
const fuzz_target shard_target = {"shard", write_npy_seeds, read_shard, fuzz_mutate_in_place};
