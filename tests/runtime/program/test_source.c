/* Joining kernel files into one text. */
#include "base/memory.h"
#include "program/source.h"
#include "support/expect.h"

static const ak_embedded_file files[] = {
    {"shaders/prelude.glsl", "glsl\n"},
    {"cl/prelude.cl", "opencl\n"},
    {"main", "#if A\r\n  #  include \"inner\" /* why */\r\n#endif\r\n#include <stdint.h>\r\n100%s"},
    {"inner", "one\n\nthree\n"},
    {"broken", "\n#include \"absent\"\n"},
    {"unclosed", "#include \"inner\n\"\n"},
    {"loop", "#include \"loop\"\n"},
    {NULL, NULL},
};

static ak_status assemble(ak_api api, const char *file, char **text)
{
    ak_program_spec spec = {.file = file, .group_threads = 64, .view_count = 2};
    ak_spec_define(&spec, "A", UINT32_MAX);
    return ak_source_assemble_from(files, api, &spec, text);
}

static void files_are_joined_between_line_marks(void **state)
{
    (void)state;
    char *text;
    expect_ok(assemble(AK_API_OPENCL, "main", &text));
    assert_string_equal(text, "#define GROUP_THREADS 64\n"
                              "#define SUBGROUP_SIZE 0\n"
                              "#define VIEW_COUNT 2\n"
                              "#define A 4294967295\n"
                              "#line 1 \"cl/prelude.cl\"\nopencl\n"
                              "#line 1 \"main\"\n#if A\n"
                              "#line 1 \"inner\"\none\n\nthree\n"
                              "#line 3 \"main\"\n#endif\n"
                              "#line 4 \"main\"\n#include <stdint.h>\n100%s\n");
    ak_free(text);
}

static void glsl_starts_with_its_version(void **state)
{
    (void)state;
    char *text;
    expect_ok(assemble(AK_API_VULKAN, "inner", &text));
    assert_ptr_equal(strstr(text, "#version 460\n#extension GL_GOOGLE_cpp_style_line"), text);
    expect_text(text, "\nglsl\n#line 1 \"inner\"\n");
    ak_free(text);
}

static void a_bad_include_is_named_with_its_place(void **state)
{
    (void)state;
    char *text;
    expect_error(assemble(AK_API_OPENCL, "broken", &text), AK_ERROR_COMPILE,
                 "broken:2: there is no kernel file \"absent\"");
    expect_error(assemble(AK_API_OPENCL, "unclosed", &text), AK_ERROR_COMPILE, "unclosed:1:");
    expect_error(assemble(AK_API_OPENCL, "loop", &text), AK_ERROR_COMPILE, "more than 16 deep");
    assert_null(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_joined_between_line_marks),
        cmocka_unit_test(glsl_starts_with_its_version),
        cmocka_unit_test(a_bad_include_is_named_with_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
