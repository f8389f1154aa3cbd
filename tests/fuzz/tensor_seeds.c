#include "fuzz/tensor_seeds.h"

#include "files/npy.h"
#include "files/problem_file.h"
#include "fuzz/fuzz.h"
#include "reference/reference.h"
#include "support/cases.h"
#include "support/zip.h"

#include <stdlib.h>
#include <string.h>

/* clang-format off */
static const test_case cases[] = {
    ATTENTION("features", SHAPE(2, 2, 1, 3, 5, 4), .mask_dtype = AK_BOOL, .kv_lens = LENGTHS(2, 5), .flags = CASE_SINKS | CASE_ALIBI),
    ATTENTION("paged", SHAPE(2, 1, 1, 1, 6, 4), .page_size = 3, .kv_lens = LENGTHS(2, 5), .dtype = AK_BF16),
    BACKWARD("backward", SHAPE(1, 2, 1, 3, 5, 4), .mask_dtype = AK_F32, .dtype = AK_F32, .flags = CASE_SINKS),
    BACKWARD("packed", PACKED(1, 1, 4), .q_lens = LENGTHS(2, 3)),
    {.name = "softmax", .builder = &softmax_backward_builder, MATRIX(3, 5), .mask_dtype = AK_F16},
    LINEAR_ATTENTION("linear", SHAPE(1, 2, 2, 3, 3, 4), .traits[LINEAR_WITH_GRADIENTS] = true, .traits[LINEAR_WITH_STATE] = true),
    CROSS_ENTROPY("hidden", SHAPE(1, 1, 1, 3, 5, 4)),
    CROSS_ENTROPY("logits", MATRIX(3, 5)),
};
/* clang-format on */

static void solve(const test_case *row, problem *subject)
{
    expectation expected = {0};
    array answers[MAX_SLOTS] = {0};
    REQUIRE(case_define(row, subject) && row->builder->fill(row, 1, 0, subject) &&
            subject->operation->reference(subject, &(reference_params){0}, &expected) &&
            expectation_to_arrays(&expected, subject, answers));
    expectation_free(&expected);
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        if (problem_has_output(subject, slot)) {
            subject->tensors[slot] = answers[slot];
        }
    }
    /* A file has one name for a state that goes in and the one that comes out. */
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        const slot_spec *spec = &subject->operation->slots[slot];
        if ((spec->flags & SLOT_OPAQUE) ||
            operation_find_slot(subject->operation, spec->name) != slot) {
            array_free(&subject->tensors[slot]);
        }
    }
}

void write_safetensors_seeds(void)
{
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        problem subject;
        solve(&cases[index], &subject);
        REQUIRE(problem_write_tensors(fuzz_seed_path(), &subject, subject.tensors));
        problem_free(&subject);
    }
}

/* The caller frees the bytes. */
static byte_span npy_of(const char *descr, int rank, const int64_t *sizes, byte_span data)
{
    text header = {0};
    npy_add_header(&header, descr, rank, sizes);
    char *bytes = allocate(header.length + data.size_bytes, 1);
    memcpy(bytes, header.bytes, header.length);
    memcpy(bytes + header.length, data.data, data.size_bytes);
    byte_span file = {bytes, header.length + data.size_bytes};
    text_free(&header);
    return file;
}

static void write_npz_seed(const problem *subject, bool deflated)
{
    static const char *const descrs[] = {
        [AK_F32] = "<f4", [AK_F16] = "<f2", [AK_BF16] = "|V2", [AK_I32] = "<i4", [AK_BOOL] = "|b1"};
    zip_member members[MAX_SLOTS];
    char names[MAX_SLOTS][32];
    size_t count = 0;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        const array *tensor = &subject->tensors[slot];
        if (tensor->dtype) {
            (void)snprintf(names[slot], sizeof names[slot], "%s.npy",
                           subject->operation->slots[slot].name);
            members[count++] =
                (zip_member){.name = names[slot],
                             .contents = npy_of(descrs[tensor->dtype], tensor->rank, tensor->sizes,
                                                (byte_span){tensor->data, tensor->size_bytes}),
                             .deflated = deflated};
        }
    }
    REQUIRE(zip_write(fuzz_seed_path(), members, count));
    while (count > 0) {
        free((void *)members[--count].contents.data);
    }
}

void write_npz_seeds(void)
{
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        problem subject;
        solve(&cases[index], &subject);
        write_npz_seed(&subject, index % 2);
        problem_free(&subject);
    }
}

void write_npy_seeds(void)
{
    static const char *const descrs[] = {"<f2", ">f4", "<f8", "|V2", "|b1", "<i4",
                                         ">i4", "<i8", "|u1", "<u8", "|S4"};
    static const int32_t data[12] = {1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0};
    for (size_t index = 0; index < 2 * COUNT_OF(descrs); index++) {
        const char *descr = descrs[index / 2];
        byte_span file = npy_of(descr, 3, (const int64_t[]){1, 2, 3},
                                (byte_span){data, 6 * (size_t)(descr[2] - '0')});
        if (index % 2) {
            static const char fortran_order[5] = "True ";
            memcpy(strstr((char *)file.data + 10, "False"), fortran_order, sizeof fortran_order);
        }
        fuzz_write_file(fuzz_seed_path(), file.data, file.size_bytes);
        free((void *)file.data);
    }
}
