#include "support/tiny_kernel.h"

#include <stdlib.h>

static const char glsl_text[] =
    "#version 460\n"
    "#extension GL_EXT_buffer_reference : require\n"
    "#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require\n"
    "layout(local_size_x = 32) in;\n"
    "layout(buffer_reference, buffer_reference_align = 4) buffer words { uint at[]; };\n"
    "struct view { uint64_t address, unused0, unused1, unused2; };\n"
    "layout(std140, binding = 0) uniform block { view views[3]; uint addend, rounds; } args;\n"
    "layout(push_constant) uniform slice { uint first_group; };\n"
    "void main() {\n"
    "    uint i = first_group * 32 + gl_GlobalInvocationID.x;\n"
    "    uint x = words(args.views[0].address).at[i];\n"
    "    for (uint turn = 0; turn < args.rounds; turn++) x = 3 * x + args.addend;\n"
    "    words(args.views[1].address).at[i] = x;\n"
    "}\n";

static const char opencl_text[] =
    "typedef struct { ulong views[3][4]; uint addend, rounds, padding[2]; } block;\n"
    "__kernel void run(block args, uint first_group, __global uchar *in, __global uchar *out,\n"
    "                  __global uchar *unused) {\n"
    "    uint i = first_group * 32 + get_global_id(0);\n"
    "    uint x = ((__global uint *)(in + args.views[0][0]))[i];\n"
    "    for (uint turn = 0; turn < args.rounds; turn++) x = 3 * x + args.addend;\n"
    "    ((__global uint *)(out + args.views[1][0]))[i] = x;\n"
    "}\n";

ak_program_source tiny_source(ak_api api)
{
    return (ak_program_source){.name = "tiny",
                               .text = api == AK_API_VULKAN ? glsl_text : opencl_text,
                               .group_threads = TINY_GROUP_THREADS,
                               .view_count = 3,
                               .args_bytes = sizeof(tiny_args)};
}

uint32_t tiny_result(uint32_t value, uint32_t addend, uint32_t rounds)
{
    for (uint32_t turn = 0; turn < rounds; turn++)
        value = 3 * value + addend;
    return value;
}

uint32_t *tiny_counting_words(size_t count)
{
    uint32_t *words = ak_allocate(count, sizeof *words);
    if (!words)
        abort();
    for (size_t i = 0; i < count; i++)
        words[i] = (uint32_t)i;
    return words;
}
