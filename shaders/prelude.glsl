/* The GLSL side of the language that runtime/kernels/ is written in. cl/prelude.cl is its twin. */
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#if SUBGROUP_SIZE
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef MATRIX_DTYPE
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#define ROUNDS_TO_NEAREST 1
#ifndef VALUE_MATRIX_DTYPE
#define VALUE_MATRIX_DTYPE MATRIX_DTYPE
#endif
#if MATRIX_DTYPE == 3 || VALUE_MATRIX_DTYPE == 3
#extension GL_EXT_bfloat16 : require
#endif
#endif

#ifdef MULTIPLIES_PAIRS
#define ROUNDS_TO_NEAREST 1
#endif

#ifdef ROUNDS_TO_NEAREST
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
/* RoundingModeRTE, or conversions may truncate. Some drivers want the same mode at each width. */
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 32);
#endif

#ifdef MULTIPLIES_PAIRS
/* OpFDot2MixAcc32VALVE */
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912],
                  id = 6916) float mixed_dot(f16vec2 left, f16vec2 right, float sum);
#define add_pair_products(left, right, sum) \
    mixed_dot(unpackFloat2x16(left), unpackFloat2x16(right), sum)
#endif

/* Macros that use macros would be expanded at each use, which is most of glslang's time. */
#define CONSTANT(name, value) const int name = value
#define STRUCT(name) struct name
#define FUNCTION
#define UNROLL [[unroll]]
#define PRECISE precise
#define KEEP_LOOP [[dont_unroll]]
#define UNKNOWN_ZERO (gl_NumWorkGroups.y - 1u) /* which no compiler can fold */

/* A kernel's functions reach `args`, the group's `scratch` and the thread's `self`. Here those are
 * globals, so the CONTEXT that OpenCL must PASS along is a dummy. */
#define CONTEXT int context
#define PASS 0
#define DECLARE_ARGS(type)                                      \
    layout(set = 0, binding = 0, std140) uniform argument_block \
    {                                                           \
        type args;                                              \
    }
#define DECLARE_STATE()          \
    shared group_memory scratch; \
    thread_state self

/* A kernel lists its matrices in HELD_MATRICES, as held_NAME, and reaches one as HELD(NAME). They
 * stay out of `self`, because Intel's compiler in Mesa 26.1 crashes on a matrix in a struct. */
#define HELD(name) held_##name
#define HELD_IN_STATE
#define HELD_BESIDE_STATE HELD_MATRICES

layout(local_size_x = GROUP_THREADS) in;
layout(push_constant) uniform launch_block
{
    uint first_group;
}
launch;

/* A kernel reads its arguments as it needs them, and waits for memory at each new line of 256
 * bytes. Where its views alone fill one, different threads ask for all of them at once instead.
 * No first group has its top bit set, so the test of the answer reads no other line. */
layout(set = 0, binding = 0, std140) uniform argument_lines
{
    uvec4 argument_vectors[64];
};
#define ARGUMENT_LINES (VIEW_COUNT > 14 ? 4u : 2u)
#define ARGUMENT_OF_THREAD \
    (VIEW_COUNT > 8 ? argument_vectors[gl_LocalInvocationID.x / 32u % ARGUMENT_LINES * 16u].x : 0u)

#define DEFINE_ENTRY(run_group)                                    \
    void main()                                                    \
    {                                                              \
        if ((ARGUMENT_OF_THREAD & launch.first_group >> 31) != 0u) \
            return;                                                \
        run_group(PASS, launch.first_group + gl_WorkGroupID.x);    \
    }

#define float2 vec2
#define float4 vec4
#define uint2 uvec2
#define uint4 uvec4
#define make_float2 vec2
#define make_float4 vec4
#define make_uint2 uvec2
#define make_uint4 uvec4
#define splat4 vec4
#define to_int int
#define to_uint uint
#define to_u64 uint64_t
#define to_float float
#define bits_of floatBitsToUint
#define float_of uintBitsToFloat
#define floats_of uintBitsToFloat
#define words_of floatBitsToUint
#define join_words(low, high) packUint2x32(uvec2(low, high))
#define count_bits(word) uint(bitCount(word))
#define lowest_bit(word) uint(findLSB(word))
#define highest_bit(word) uint(findMSB(word))
#define WORD_OF(chunk, index) chunk[index]
#define FLOAT_OF WORD_OF
#define shared_store atomicExchange /* where several threads may store */
#define shared_or atomicOr
#define shared_max atomicMax
#define fmax max
#define fmin min
#define fabs abs
#define fast_exp2 exp2
#define group_barrier barrier
#define global_barrier barrier /* also orders reads of buffers before later writes */

#if SUBGROUP_SIZE
#define thread_index() (gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID)
#define lane_xor subgroupShuffleXor
#else
#define thread_index() gl_LocalInvocationID.x
#endif

#define DECLARE_POINTERS(source, target, type, bytes)                                        \
    layout(buffer_reference, std430, buffer_reference_align = bytes) readonly buffer source  \
    {                                                                                        \
        type value;                                                                          \
    };                                                                                       \
    layout(buffer_reference, std430, buffer_reference_align = bytes) writeonly buffer target \
    {                                                                                        \
        type value;                                                                          \
    }
DECLARE_POINTERS(source_u16, target_u16, uint16_t, 2);
DECLARE_POINTERS(source_u32, target_u32, uint, 4);
DECLARE_POINTERS(source_u32x2, target_u32x2, uvec2, 8);
DECLARE_POINTERS(source_u32x4, target_u32x4, uvec4, 16);

/* A compiler may move a read-only load past a barrier, towards its use. A prefetch must stay. */
#define DECLARE_PINNED(name, type, bytes)                                        \
    layout(buffer_reference, std430, buffer_reference_align = bytes) buffer name \
    {                                                                            \
        type value;                                                              \
    }
DECLARE_PINNED(pinned_u32, uint, 4);
DECLARE_PINNED(pinned_u32x2, uvec2, 8);
DECLARE_PINNED(pinned_u32x4, uvec4, 16);
#define prefetch_u32(address) pinned_u32(address).value
#define prefetch_u32x2(address) pinned_u32x2(address).value
#define prefetch_u32x4(address) pinned_u32x4(address).value

#define load_u16(address) uint(source_u16(address).value)
#define load_u32(address) source_u32(address).value
#define load_u32x2(address) source_u32x2(address).value
#define load_u32x4(address) source_u32x4(address).value
#define store_u16(address, bits) target_u16(address).value = uint16_t(bits)
#define store_u32(address, bits) target_u32(address).value = (bits)
#define store_u32x2(address, bits) target_u32x2(address).value = (bits)
#define store_u32x4(address, bits) target_u32x4(address).value = (bits)

/* Reads the word around the byte, since 8-bit storage is optional. */
uint load_u8(uint64_t address)
{
    uint byte_index = uint(address) & 3u;
    return (load_u32(address - byte_index) >> (8u * byte_index)) & 255u;
}

#ifdef ROUNDS_TO_NEAREST
#define pack_f16x2(value) packFloat2x16(f16vec2(value))
#else
/* A driver may pack by truncation, so round to the nearest f16 mantissa first. */
float round_to_f16(float value)
{
    uint bits = floatBitsToUint(value);
    uint rounded = (bits + 0xFFFu + ((bits >> 13) & 1u)) & 0xFFFFE000u;
    /* Subnormal halves, infinities and NaN are left to the driver. */
    return (bits & 0x7FFFFFFFu) - 0x38800000u < 0x47000000u ? uintBitsToFloat(rounded) : value;
}

uint pack_f16x2(vec2 value)
{
    return packHalf2x16(vec2(round_to_f16(value.x), round_to_f16(value.y)));
}
#endif

#define unpack_f16x2 unpackHalf2x16
