/* The planner sizes local memory by formulas of its own. This reads the truth from SPIR-V. */
#include "planner/planner.h"
#include "program/source.h"

#include <stdlib.h>

enum {
    HEADER_WORDS = 5,
    ID_BOUND_WORD = 3,
    OP_TYPE_BOOL = 20,
    OP_TYPE_INT = 21,
    OP_TYPE_FLOAT = 22,
    OP_TYPE_VECTOR = 23,
    OP_TYPE_ARRAY = 28,
    OP_TYPE_STRUCT = 30,
    OP_TYPE_POINTER = 32,
    OP_CONSTANT = 43,
    OP_VARIABLE = 59,
    WORKGROUP_STORAGE = 4
};

/* Of a type, in the standard layout of buffers. A pointer has its target's, and a constant has its
 * value as its size. */
typedef struct extent {
    uint32_t size, alignment;
} extent;

static extent append(extent whole, extent part)
{
    uint32_t alignment = AK_MAX(part.alignment, 1);
    return (extent){(uint32_t)ak_round_up(whole.size, alignment) + part.size,
                    AK_MAX(whole.alignment, alignment)};
}

static extent measure_type(const uint32_t *words, const extent *known)
{
    extent whole = {0, 1};
    switch (words[0] & 0xFFFF) {
    case OP_TYPE_BOOL:
        return (extent){4, 4};
    case OP_TYPE_INT:
    case OP_TYPE_FLOAT:
        return (extent){words[2] / 8, words[2] / 8};
    case OP_TYPE_VECTOR:
        return (extent){known[words[2]].size * words[3],
                        known[words[2]].size * ak_next_power_of_two(words[3])};
    case OP_TYPE_ARRAY:
        whole = known[words[2]];
        whole.size = append(whole, (extent){0, whole.alignment}).size * known[words[3]].size;
        return whole;
    case OP_TYPE_STRUCT:
        for (uint32_t member = 2; member < words[0] >> 16; member++) {
            whole = append(whole, known[words[member]]);
        }
        return append(whole, (extent){0, whole.alignment});
    case OP_TYPE_POINTER:
        return known[words[3]];
    default:
        return whole;
    }
}

static uint32_t shared_bytes(const ak_bytes *spirv)
{
    const uint32_t *start = spirv->data;
    extent *known = allocate(start[ID_BOUND_WORD], sizeof *known);
    extent all = {0, 1};
    for (const uint32_t *words = start + HEADER_WORDS; words < start + spirv->size / 4;
         words += words[0] >> 16) {
        uint32_t opcode = words[0] & 0xFFFF;
        if (opcode >= OP_TYPE_BOOL && opcode <= OP_TYPE_POINTER) {
            known[words[1]] = measure_type(words, known);
        } else if (opcode == OP_CONSTANT) {
            known[words[2]].size = words[3];
        } else if (opcode == OP_VARIABLE && words[3] == WORKGROUP_STORAGE) {
            all = append(all, known[words[1]]);
        }
    }
    free(known);
    return all.size;
}

bool measure_local_bytes(const ak_device_facts *facts, const ak_program_spec *spec,
                         uint32_t *local_bytes)
{
    char *text = NULL;
    ak_bytes spirv = {0};
    ak_status status = ak_source_assemble(AK_API_VULKAN, spec, &text);
    if (status == AK_OK) {
        const ak_program_source source = {.name = spec->name, .text = text};
        status = ak_vulkan_compile_offline(facts, &source, &spirv);
    }
    *local_bytes = status == AK_OK ? shared_bytes(&spirv) : 0;
    ak_free(text);
    ak_free(spirv.data);
    return status == AK_OK || FAIL("%s", ak_last_error());
}
