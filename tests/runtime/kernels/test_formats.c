/* Kernels know exactly the cache types that the host knows. */
#include "backend/backend.h"
#include "base/fields.h"
#include "base/memory.h"
#include "ops/attention/append.h"
#include "program/source.h"
#include "support/expect.h"

static ak_status compile_append(uint32_t k_dtype, uint32_t v_dtype)
{
    const ak_target target = {.facts = {.max_group_count = 65535, .max_group_threads = 128}};
    ak_kv_append_design design = {
        .base = {.target = &target, .variant = &ak_kv_append_portable_variant},
        .desc = {.dtype = AK_F32, .k_dtype = k_dtype, .v_dtype = v_dtype}};
    expect_ok(ak_kv_append_design_complete(&design.base));
    char *text = NULL;
    expect_ok(ak_source_assemble(AK_API_VULKAN, &design.base.programs[0], &text));
    ak_bytes spirv = {0};
    const ak_status status = ak_vulkan_compile_offline(
        &target.facts, &(ak_program_source){.name = "append", .text = text}, &spirv);
    ak_free(spirv.data);
    ak_free(text);
    return status;
}

static void only_a_type_with_a_row_compiles(void **state)
{
    (void)state;
    uint32_t dtype = AK_F32;
    for (; ak_dtype_name(dtype); dtype++)
        if (AK_CACHE_DTYPES >> dtype & 1)
            expect_ok(compile_append(dtype, AK_Q4_0));
    expect_error(compile_append(dtype, AK_F16), AK_ERROR_COMPILE, "FORMAT_");
    expect_error(compile_append(AK_Q8_0, dtype), AK_ERROR_COMPILE, "FORMAT_");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_type_with_a_row_compiles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
