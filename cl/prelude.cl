/* The OpenCL C side of the language that runtime/kernels/ is written in. shaders/prelude.glsl is
 * its twin. */
#define int32_t int
#define uint32_t uint
#define uint64_t ulong

#define CONSTANT(name, value) \
    enum {                    \
        name = (value)        \
    }
#define STRUCT(name)          \
    typedef struct name name; \
    struct name
#define FUNCTION static inline __attribute__((always_inline, unused))
#if defined(__x86_64__) || defined(__aarch64__)
#define UNROLL /* a CPU keeps each thread's state in memory anyway, and compiles much faster so */
#else
#define UNROLL _Pragma("unroll")
#endif
#define PRECISE /* the compiler is never allowed to reorder arithmetic */
#define UNKNOWN_ZERO 0u
#define KEEP_LOOP _Pragma("unroll 1")

/* OpenCL 1.2 has no globals, so every function takes the CONTEXT and must PASS it on to reach
 * `args`, the group's `scratch` and the thread's `self`. */
struct group_memory;
struct thread_state;
#define CONTEXT                                                                    \
    const kernel_args *args_pointer, __local struct group_memory *scratch_pointer, \
        struct thread_state *self_pointer
#define PASS args_pointer, scratch_pointer, self_pointer
#define args (*args_pointer)
#define scratch (*scratch_pointer)
#define self (*self_pointer)
#define DECLARE_ARGS(type) typedef type kernel_args
#define DECLARE_STATE() struct thread_state
#define HELD(name) self.held_##name
#define HELD_IN_STATE HELD_MATRICES
#define HELD_BESIDE_STATE

#define EACH_VIEW_1(action) action(0)
#define EACH_VIEW_2(action) EACH_VIEW_1(action) action(1)
#define EACH_VIEW_3(action) EACH_VIEW_2(action) action(2)
#define EACH_VIEW_4(action) EACH_VIEW_3(action) action(3)
#define EACH_VIEW_5(action) EACH_VIEW_4(action) action(4)
#define EACH_VIEW_6(action) EACH_VIEW_5(action) action(5)
#define EACH_VIEW_7(action) EACH_VIEW_6(action) action(6)
#define EACH_VIEW_8(action) EACH_VIEW_7(action) action(7)
#define EACH_VIEW_9(action) EACH_VIEW_8(action) action(8)
#define EACH_VIEW_10(action) EACH_VIEW_9(action) action(9)
#define EACH_VIEW_11(action) EACH_VIEW_10(action) action(10)
#define EACH_VIEW_12(action) EACH_VIEW_11(action) action(11)
#define EACH_VIEW_13(action) EACH_VIEW_12(action) action(12)
#define EACH_VIEW_14(action) EACH_VIEW_13(action) action(13)
#define EACH_VIEW_15(action) EACH_VIEW_14(action) action(14)
#define EACH_VIEW_16(action) EACH_VIEW_15(action) action(15)
#define EACH_VIEW_17(action) EACH_VIEW_16(action) action(16)
#define EACH_VIEW_18(action) EACH_VIEW_17(action) action(17)
#define EACH_VIEW_19(action) EACH_VIEW_18(action) action(18)
#define EACH_VIEW_20(action) EACH_VIEW_19(action) action(19)
#define EACH_VIEW_OF(count, action) EACH_VIEW_##count(action)
#define EACH_VIEW(count, action) EACH_VIEW_OF(count, action)
#define VIEW_PARAMETER(index) , __global uchar *buffer##index
#define VIEW_RESOLVE(index) block.views[index].address += (uintptr_t)buffer##index;

/* Turns each view's offset into an address, as the Vulkan backend does on the host. */
#define DEFINE_ENTRY(run_group)                                                    \
    __kernel __attribute__((reqd_work_group_size(GROUP_THREADS, 1, 1))) void run(  \
        kernel_args given, uint first_group EACH_VIEW(VIEW_COUNT, VIEW_PARAMETER)) \
    {                                                                              \
        __local group_memory memory;                                               \
        thread_state state;                                                        \
        kernel_args block = given;                                                 \
        EACH_VIEW(VIEW_COUNT, VIEW_RESOLVE)                                        \
        run_group(&block, &memory, &state, first_group + (uint)get_group_id(0));   \
    }

#define make_float2(x, y) ((float2)(x, y))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define make_uint2(x, y) ((uint2)(x, y))
#define make_uint4(x, y, z, w) ((uint4)(x, y, z, w))
#define splat4(x) ((float4)(x))
#define to_int(x) ((int)(x))
#define to_uint(x) ((uint)(x))
#define to_u64(x) ((ulong)(x))
#define to_float(x) ((float)(x))
#define bits_of(x) as_uint(x)
#define float_of(x) as_float(x)
#define floats_of(x) as_float4(x)
#define words_of(x) as_uint4(x)
#define join_words(low, high) upsample((uint)(high), (uint)(low))
#define count_bits(word) popcount((uint)(word))
#define lowest_bit(word) highest_bit((word) & -(word))
#define highest_bit(word) (31u - clz((uint)(word)))
#define WORD_OF(chunk, index) ((__local uint *)&(chunk))[index]
#define FLOAT_OF(vector, index) ((__local float *)&(vector))[index]
#define shared_store(variable, value) atomic_xchg(&(variable), value)
#define shared_or(variable, value) atomic_or(&(variable), value)
#define shared_max(variable, value) atomic_max(&(variable), value)
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define global_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define thread_index() ((uint)get_local_id(0))

/* native_exp2 has no promised accuracy or range, so it serves only where the hardware is known. */
#if defined(__AMDGCN__) || defined(__NV_CL_C_VERSION)
#define fast_exp2 native_exp2
#else
#define fast_exp2 exp2
#endif

#define POINTER(type, address) ((__global type *)(uintptr_t)(address))
#define AT(type, address) (*POINTER(type, address))
#define load_u8(address) ((uint)AT(uchar, address))
#define load_u16(address) ((uint)AT(ushort, address))
#define load_u32(address) AT(uint, address)
#define load_u32x2(address) AT(uint2, address)
#define load_u32x4(address) AT(uint4, address)
#define prefetch_u32 load_u32
#define prefetch_u32x2 load_u32x2
#define prefetch_u32x4 load_u32x4
#define store_u16(address, bits) AT(ushort, address) = (ushort)(bits)
#define store_u32(address, bits) AT(uint, address) = (bits)
#define store_u32x2(address, bits) AT(uint2, address) = (bits)
#define store_u32x4(address, bits) AT(uint4, address) = (bits)

/* vload_half and vstore_half need no extension. Bytes may alias a half; a uint may not. */
typedef union {
    uint word;
    uchar bytes[4];
} half_pair;

FUNCTION float2 unpack_f16x2(uint bits)
{
    half_pair pair;
    pair.word = bits;
    return vload_half2(0, (const half *)pair.bytes);
}

FUNCTION uint pack_f16x2(float2 value)
{
    half_pair pair;
    vstore_half2_rte(value, 0, (half *)pair.bytes);
    return pair.word;
}

#if defined(MULTIPLIES_PAIRS) && defined(__AMDGCN__)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define add_pair_products(left, right, sum) \
    __builtin_amdgcn_fdot2(as_half2(left), as_half2(right), sum, false)
#endif

/* Only AMD's compiler is given subgroups. The pattern keeps all five bits of a lane's number and
 * flips one. It must be a literal. */
#if SUBGROUP_SIZE && defined(__AMDGCN__)
#define SWIZZLE(value, bit) as_float(__builtin_amdgcn_ds_swizzle(as_int(value), (bit) << 10 | 31))

FUNCTION float lane_xor(float value, uint bit)
{
    switch (bit) {
    case 1u:
        return SWIZZLE(value, 1);
    case 2u:
        return SWIZZLE(value, 2);
    case 4u:
        return SWIZZLE(value, 4);
    case 8u:
        return SWIZZLE(value, 8);
    default:
        return SWIZZLE(value, 16);
    }
}
#endif
