/* attnkit: attention and softmax kernels, compiled at load time for Vulkan and OpenCL devices.
 *
 * The headers beside this one add operations (delta_rule.h, linear_attention.h, logits.h,
 * matmul.h), an application's own objects (vulkan.h, opencl.h) and tools (tuning.h, offline.h).
 * These conventions hold for all of them:
 *
 * - A struct starts with `struct_size`, which the caller sets to its sizeof, for outputs too.
 *   Structs grow only at the end, and a zero field means the default, so clear what you do not set.
 *   A struct longer than this library knows is accepted only when the unknown tail is zero.
 * - Where 0 is a real value, a flag says that the field is set. Any other value counts as set.
 *   A 0 without its flag is refused where it was likely meant: as a temperature, and as one side
 *   of a window whose other side is set.
 * - A flag that a struct does not take is refused. A plan's flags and a call's flags share no bit,
 *   so one that is put in the wrong struct is refused too.
 * - Structs and strings are read during the call and not kept. Callbacks and their `user` pointers
 *   are kept, and must outlive the object.
 * - A call that fails leaves its cause in ak_last_error(), and NULL in the handle that it was to
 *   make. A call refused as invalid or unsupported has recorded and written nothing.
 * - Destroy an object before the one it was made from. Destroying NULL does nothing.
 * - Contexts, devices, buffers and plans may be shared between threads. A stream belongs to one
 *   thread at a time.
 * - No object survives fork(), and no driver does. Once a process has listed, opened or imported an
 *   API's devices, listing or opening them in a forked child is AK_ERROR_UNSUPPORTED.
 * - The library never aborts, exits, prints or changes the locale. Strings are UTF-8.
 *
 * Later versions remove nothing. They may return a status, kind, flag or variant that is not named
 * here: take any status but AK_OK as a failure. They may also word messages, choose variants, size
 * workspaces and round the last bits of results differently, and refuse a call that could silently
 * give a wrong result. CHANGELOG.md has the upgrade steps.
 */
#ifndef ATTNKIT_ATTNKIT_H
#define ATTNKIT_ATTNKIT_H

#include <stddef.h>
#include <stdint.h>

#define AK_VERSION_MAJOR 0
#define AK_VERSION_MINOR 2
#define AK_VERSION_PATCH 0

#if defined(_WIN32) && defined(AK_BUILDING_LIBRARY)
#define AK_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define AK_API __attribute__((visibility("default")))
#else
#define AK_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Ends each enum that is passed by value, so that every compiler gives it room for later values. */
#define AK_ENUM_WIDTH 0x7FFFFFFF

typedef struct ak_context ak_context;
typedef struct ak_device ak_device;
typedef struct ak_buffer ak_buffer;
typedef struct ak_stream ak_stream;
typedef struct ak_plan ak_plan;

/* ---- Status ---- */

typedef enum ak_status {
    AK_OK = 0,
    AK_ERROR_INVALID = 1,     /* an argument or a file breaks a rule */
    AK_ERROR_UNSUPPORTED = 2, /* a valid request that this device or variant cannot serve */
    AK_ERROR_OUT_OF_MEMORY = 3,
    AK_ERROR_COMPILE = 4, /* a kernel failed to build */
    AK_ERROR_NO_DEVICE = 5,
    AK_ERROR_TIMEOUT = 6,
    AK_ERROR_CANCELLED = 7,
    AK_ERROR_DEVICE_LOST = 8,   /* the driver failed; destroy the device and open it again */
    AK_ERROR_IO = 9,            /* a file operation that the caller asked for failed */
    AK_ERROR_OUT_OF_RANGE = 10, /* a number on the device was; see ak_stream_check_ranges */
    AK_ERROR_SELF_TEST = 11,    /* a kernel built and ran, and got a known answer wrong */
    AK_STATUS_WIDTH = AK_ENUM_WIDTH
} ak_status;

/* The version of the loaded library, such as "0.2.0". */
AK_API const char *ak_version(void);

/* A short name such as "out of memory". */
AK_API const char *ak_status_name(ak_status status);

/* Why this thread's latest failed call failed. Valid until the thread's next library call. */
AK_API const char *ak_last_error(void);

/* ---- Context: drivers, device profiles and the cache ---- */

typedef enum ak_log_level {
    AK_LOG_ERROR = 1,
    AK_LOG_WARNING = 2, /* a variant, a device, the cache or the saved tuning was passed over */
    AK_LOG_INFO = 3,    /* choices, compilations */
    AK_LOG_DEBUG = 4,
    AK_LOG_LEVEL_WIDTH = AK_ENUM_WIDTH
} ak_log_level;

/* May be called from any thread that is inside a library call. It must not call the library. */
typedef void (*ak_log_callback)(void *user, ak_log_level level, const char *message);

enum {
    AK_CONTEXT_ALLOW_SOFTWARE = 1 << 0, /* let selectors match lavapipe, PoCL and the like */
    AK_CONTEXT_NO_CACHE = 1 << 1,       /* neither read nor write compiled programs on disk */
    AK_CONTEXT_NO_TUNING_FILE = 1 << 2  /* ignore what `attnkit tune` saved */
};

typedef struct ak_context_params {
    uint32_t struct_size;
    uint32_t flags;                /* AK_CONTEXT_* */
    const char *cache_dir;         /* default: $ATTNKIT_CACHE_DIR, then the user's cache folder */
    uint64_t cache_max_bytes;      /* default: 256 MiB; the least recently used entries go first */
    const char *devices_file;      /* a devices.json laid over the built-in one and the tuning */
    const char *disabled_variants; /* comma-separated names; no plan will use these */
    ak_log_callback log;           /* receives every level; default: no log */
    void *log_user;
    /* The longest wait for a copy, a mapping, a self-test or a closing device, and the default of
     * streams; default: 60,000, and ten times that on a software device. Below 2^32. */
    uint64_t timeout_ms;
} ak_context_params;

/* `params` may be NULL. Succeeds on a machine with no driver. Drivers are loaded when devices are
 * first listed or opened. */
AK_API ak_status ak_context_create(const ak_context_params *params, ak_context **context);
AK_API void ak_context_destroy(ak_context *context);

typedef struct ak_cache_info {
    uint32_t struct_size;
    uint32_t entry_count;  /* files on disk now */
    uint64_t size_bytes;   /* their total size */
    uint64_t max_bytes;    /* the cap */
    uint64_t compiled;     /* programs that this context compiled from source */
    uint64_t hits;         /* programs that this context loaded from disk */
    const char *directory; /* NULL when there is no disk cache; owned by the context */
} ak_cache_info;

AK_API ak_status ak_cache_get_info(ak_context *context, ak_cache_info *info);

/* Deletes the cache's own entries, and nothing else in its directory. */
AK_API ak_status ak_cache_clear(ak_context *context);

/* ---- Devices ---- */

typedef enum ak_api {
    AK_API_VULKAN = 1,
    AK_API_OPENCL = 2
} ak_api;

typedef enum ak_device_kind {
    AK_DEVICE_DISCRETE = 1,
    AK_DEVICE_INTEGRATED = 2,
    AK_DEVICE_SOFTWARE = 3, /* runs on the CPU */
    AK_DEVICE_OTHER = 4
} ak_device_kind;

enum {
    AK_DEVICE_UNIFIED_MEMORY = 1 << 0,  /* device memory is the host's memory */
    AK_DEVICE_PROFILE_MEASURED = 1 << 1 /* `profile` was measured, not estimated */
};

/* One device as one API shows it. The strings belong to the context, or to the open device. */
typedef struct ak_device_info {
    uint32_t struct_size;
    uint32_t flags; /* AK_DEVICE_UNIFIED_MEMORY, AK_DEVICE_PROFILE_MEASURED */
    uint32_t api;   /* ak_api */
    uint32_t kind;  /* ak_device_kind */
    uint32_t vendor_id;
    uint32_t device_id;      /* 0 when the API does not tell */
    uint32_t physical_index; /* equal for one GPU seen through several APIs or drivers; UINT32_MAX
                                for an imported device */
    uint32_t compute_units;  /* reported, else from the profile */
    uint32_t subgroup_size;  /* 0 when there is none to rely on */
    uint32_t max_group_threads;
    uint64_t local_memory_bytes;
    uint64_t memory_bytes;
    uint64_t max_allocation_bytes;
    const char *id; /* a selector for this device, such as "vulkan:1" */
    const char *name;
    const char *driver;          /* name and version */
    const char *profile;         /* the most specific devices.json entry that matches */
    const char *unusable_reason; /* NULL when the device can be opened */
    const char *choice_reason;   /* why ak_device_open chose it; NULL for a listed device */
} ak_device_info;

/* Counts every device that a driver reports, unusable and software ones too. */
AK_API ak_status ak_context_count_devices(ak_context *context, uint32_t *count);
AK_API ak_status ak_context_get_device_info(ak_context *context, uint32_t index,
                                            ak_device_info *info);

/* Finds the usable devices that match `selector`, best first. A selector is "auto" (also NULL),
 * "all", "vulkan", "opencl", an id such as "vulkan:1", or part of a name in any letter case.
 * "auto" gives one device: the one that ak_device_open tries first.
 * `*count` is the number of matches; the first `capacity` of their indices are stored.
 * With no match: AK_ERROR_NO_DEVICE, and a message that says what was found and what to install. */
AK_API ak_status ak_context_select_devices(ak_context *context, const char *selector,
                                           uint32_t *indices, uint32_t capacity, uint32_t *count);

/* Opens the best device that matches `selector`; see ak_device_info.choice_reason. */
AK_API ak_status ak_device_open(ak_context *context, const char *selector, ak_device **device);

/* Work that timed out earlier gets one more timeout to end. If it does not, the device and the
 * memory that it may be using are left to the driver, with a warning in the log. */
AK_API void ak_device_close(ak_device *device);
AK_API ak_status ak_device_get_info(const ak_device *device, ak_device_info *info);

typedef struct ak_device_stats {
    uint32_t struct_size;
    uint32_t program_count;        /* programs built or loaded since the device was opened */
    uint64_t allocation_count;     /* device allocations made since then */
    uint64_t allocated_bytes;      /* held now by buffers that the library allocated */
    uint64_t peak_allocated_bytes; /* the most held since opening or ak_device_reset_peak */
} ak_device_stats;

AK_API ak_status ak_device_get_stats(ak_device *device, ak_device_stats *stats);
AK_API ak_status ak_device_reset_peak(ak_device *device);

/* ---- Buffers and tensors ---- */

enum {
    AK_BUFFER_MAPPABLE = 1 << 0, /* allow ak_buffer_map; on unified memory nothing is copied */
    /* The buffer is `data` itself, which calls may only read. Its address is a multiple of 16, its
     * size a multiple of 4, and it overlaps no other borrowed buffer. It must stay unchanged until
     * the buffer is destroyed and all work that reads it has finished. AK_ERROR_UNSUPPORTED without
     * AK_DEVICE_UNIFIED_MEMORY, or for memory that the driver will not take: copy it then. */
    AK_BUFFER_BORROWED = 1 << 1
};

typedef struct ak_buffer_params {
    uint32_t struct_size;
    uint32_t flags;      /* AK_BUFFER_* */
    uint64_t size_bytes; /* may be 0 */
    const void *data;    /* initial contents; default: undefined */
} ak_buffer_params;

AK_API ak_status ak_buffer_create(ak_device *device, const ak_buffer_params *params,
                                  ak_buffer **buffer);

/* Finish or destroy the streams that use a buffer before destroying it. This never waits: if their
 * work is still running after a timeout, the memory is freed once it has ended. */
AK_API void ak_buffer_destroy(ak_buffer *buffer);

/* These copy and wait. They are not ordered with streams: finish those that use the range first. */
AK_API ak_status ak_buffer_write(ak_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes);
AK_API ak_status ak_buffer_read(ak_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes);

/* Gives the host the whole of a mappable buffer. Finish the streams that use it first, and unmap
 * it before the next call that uses it. */
AK_API ak_status ak_buffer_map(ak_buffer *buffer, void **data);
AK_API ak_status ak_buffer_unmap(ak_buffer *buffer);

typedef enum ak_dtype {
    AK_F32 = 1,
    AK_F16 = 2,
    AK_BF16 = 3,
    AK_I32 = 4,
    AK_BOOL = 5, /* one byte; anything but 0 is true */
    /* The quantised types, for K and V, have ggml's bytes. docs/operations.md defines them. */
    AK_Q8_0 = 6,     /* blocks of 32 elements in 34 bytes */
    AK_Q4_0 = 7,     /* in 18 */
    AK_Q4_1 = 8,     /* in 20 */
    AK_Q5_0 = 9,     /* in 22 */
    AK_Q5_1 = 10,    /* in 24 */
    AK_IQ4_NL = 11,  /* in 18 */
    AK_F8_E4M3 = 12, /* floats of one byte, of which each 8 count as a block */
    AK_DTYPE_WIDTH = AK_ENUM_WIDTH
} ak_dtype;

/* "f16" and so on; NULL for a value that is no ak_dtype. */
AK_API const char *ak_dtype_name(ak_dtype dtype);

/* The bytes that `count` elements take, whole blocks for a quantised type; 0 for a bad type. */
AK_API uint64_t ak_dtype_bytes(ak_dtype dtype, uint64_t count);

#define AK_MAX_RANK 4

/* A view of a buffer. Each operation fixes the meaning of the axes and the strides give the layout,
 * so BSHD and fused QKV need no copy. The last axis is contiguous. A zero stride broadcasts an
 * input. When every stride is zero the tensor is dense, in row-major order.
 *
 * Any offset that is a multiple of the element size works. For a quantised type, strides are whole
 * blocks, and the offset is a multiple of the largest power of two that divides a block's bytes.
 * Rows that start on 16-byte boundaries are the fastest. */
typedef struct ak_tensor {
    uint32_t struct_size;
    uint32_t dtype; /* ak_dtype */
    ak_buffer *buffer;
    uint64_t offset_bytes;
    uint64_t rank;
    int64_t sizes[AK_MAX_RANK];
    int64_t strides[AK_MAX_RANK]; /* in elements, not negative */
} ak_tensor;

/* ---- Streams ---- */

typedef struct ak_stream_params {
    uint32_t struct_size;
    uint32_t timeout_ms; /* the longest wait for one submission; default: the context's */
    uint64_t slice_us;   /* device time to aim at for one submission; default: 50,000 */
} ak_stream_params;

/* Calls on one stream run in order. They are gathered into submissions, and long calls are cut
 * into several, so that no submission trips a driver's watchdog. A call may therefore wait for
 * earlier submissions. `params` may be NULL. */
AK_API ak_status ak_stream_create(ak_device *device, const ak_stream_params *params,
                                  ak_stream **stream);

/* Drops what has not been submitted, and waits for what has, up to the timeout. */
AK_API void ak_stream_destroy(ak_stream *stream);

/* Starts what has been recorded, without waiting for it. */
AK_API ak_status ak_stream_submit(ak_stream *stream);

/* Submits and waits for everything. After AK_ERROR_TIMEOUT the work may still be running, and this
 * may be called again. It ends with ak_stream_check_ranges. */
AK_API ak_status ak_stream_finish(ak_stream *stream);

/* A call cannot see lengths, page numbers, positions, targets and logits to sample that live on the
 * device, so its kernels check them. This returns AK_ERROR_OUT_OF_RANGE once for all that they have
 * found, with a message that names the tensors, and the stream stays usable. It takes any stream,
 * and does not wait for its work: ask when that has ended. */
AK_API ak_status ak_stream_check_ranges(ak_stream *stream);

/* May be called from any thread. The call in progress stops after its current slice. It and later
 * calls return AK_ERROR_CANCELLED, with undefined outputs, until ak_stream_finish has returned
 * that status once. */
AK_API ak_status ak_stream_cancel(ak_stream *stream);

typedef struct ak_stream_stats {
    uint32_t struct_size;
    uint32_t has_device_time; /* 0 when the device gives no timestamps; the times are then 0 */
    uint64_t dispatch_count;
    uint64_t submission_count;
    uint64_t device_ns; /* summed over finished submissions, by the device's clock */
    uint64_t longest_submission_ns;
} ak_stream_stats;

/* Totals since the stream was created. */
AK_API ak_status ak_stream_get_stats(const ak_stream *stream, ak_stream_stats *stats);

/* ---- Plans and variants ---- */

typedef enum ak_operation {
    AK_OP_ATTENTION = 1,
    AK_OP_SOFTMAX = 2,
    AK_OP_ATTENTION_BACKWARD = 3,
    AK_OP_KV_APPEND = 4,
    AK_OP_MATMUL = 5,
    AK_OP_SOFTMAX_BACKWARD = 6,
    AK_OP_LINEAR_ATTENTION = 7,
    AK_OP_CROSS_ENTROPY = 8,
    AK_OP_SAMPLE = 9,
    AK_OP_DELTA_RULE = 10,
    AK_OPERATION_WIDTH = AK_ENUM_WIDTH
} ak_operation;

enum {
    AK_VARIANT_MANUAL = 1 << 0 /* used only when a plan names it */
};

typedef struct ak_variant_info {
    uint32_t struct_size;
    uint32_t flags; /* AK_VARIANT_* */
    const char *name;
    const char *unavailable_reason; /* NULL when the device can run it; owned by the context */
    uint64_t dtypes; /* bit `1 << dtype` for each `dtype` of a plan that it takes there */
} ak_variant_info;

/* Lists the variants that an operation has on a device's API, fastest first. An available variant
 * may still refuse a particular size or mix of types. */
AK_API ak_status ak_context_count_variants(ak_context *context, uint32_t device_index,
                                           ak_operation operation, uint32_t *count);
AK_API ak_status ak_context_get_variant_info(ak_context *context, uint32_t device_index,
                                             ak_operation operation, uint32_t variant_index,
                                             ak_variant_info *info);

/* Overrides of the planner's choices. NULL means none. */
typedef struct ak_plan_options {
    uint32_t struct_size;
    uint32_t splits;      /* attention: cut the keys into this many parts; default: by length */
    const char *variant;  /* this variant or an error, never a fallback */
    const char *tunables; /* for `variant`, such as "keys=64,loops=full" */
} ak_plan_options;

/* The strings belong to the plan. */
typedef struct ak_plan_info {
    uint32_t struct_size;
    uint32_t compiled_count;  /* programs compiled for this plan; 0 when caches served them all */
    uint64_t workspace_bytes; /* what every call needs; often 0 */
    const char *variant;
    const char *tunables;    /* every value in use, in the form that ak_plan_options takes */
    const char *passed_over; /* why each faster variant was not used; "" when there is none */
} ak_plan_info;

/* A plan is immutable and holds every program that it can need. Running it never compiles,
 * allocates device memory or touches the disk. */
AK_API ak_status ak_plan_get_info(const ak_plan *plan, ak_plan_info *info);

/* Work that is still running does not need the plan. */
AK_API void ak_plan_destroy(ak_plan *plan);

/* ---- Attention ---- */

#define AK_MAX_HEAD_SIZE 576
#define AK_STATS_SIZE 4
#define AK_MAX_LENGTH (1 << 28)

enum {
    AK_ATTENTION_CAUSAL = 1 << 0,
    AK_ATTENTION_ALIBI = 1 << 1,  /* every call brings `alibi_slopes` */
    AK_ATTENTION_PACKED = 1 << 2, /* sequences lie end to end; calls bring `cu_seqlens_*` */
    AK_ATTENTION_SCALE_SET = 1 << 3,
    AK_ATTENTION_WINDOW_LEFT_SET = 1 << 4,
    AK_ATTENTION_WINDOW_RIGHT_SET = 1 << 5,
    /* An f32 Q, and the weights, may be rounded to 16 bits, so that matrix units can serve it with
     * a 16-bit or quantised K and V. The output stays f32, and no finite Q overflows. */
    AK_ATTENTION_ROUND_Q = 1 << 6,
    AK_ATTENTION_MASK_FACTORS = 1 << 7, /* every call brings `mask_factors`; not with ALiBi */
    /* The mask's batch size and head count, Bm and Hm, may be any divisors of B and H. Head h of
     * sequence b reads mask[b % Bm][h % Hm], as in ggml. */
    AK_ATTENTION_TILED_MASK = 1 << 8,
    AK_ATTENTION_MASK_GRADIENT = 1 << 9 /* every backward call brings `dmask`; forward ignores it */
};

/* What a plan fixes. docs/operations.md defines the result. */
typedef struct ak_attention_desc {
    uint32_t struct_size;
    uint32_t flags;      /* AK_ATTENTION_* */
    uint32_t dtype;      /* of Q and the output: f32, f16 or bf16 */
    uint32_t k_dtype;    /* those, or a quantised type; default: `dtype` */
    uint32_t v_dtype;    /* likewise */
    uint32_t mask_dtype; /* bool (true attends), or f32, f16 or bf16 (added); default: no mask */
    uint32_t head_count;
    uint32_t kv_head_count;   /* divides `head_count`; default: `head_count` */
    uint32_t head_size;       /* of Q and K: 1 to AK_MAX_HEAD_SIZE */
    uint32_t value_head_size; /* of V and the output; default: `head_size` */
    uint32_t max_q_len;       /* of one sequence: 1 to AK_MAX_LENGTH */
    uint32_t max_kv_len;      /* likewise */
    uint32_t min_q_len;       /* a promise that may spare the plan programs and workspace */
    uint32_t page_size;       /* keys in a page of a paged cache; default: not paged */
    int32_t window_left;      /* keys visible before the query's position; -1: all */
    int32_t window_right;     /* and after it; default: all, when both are unset */
    float scale;              /* default: 1 / sqrt(head_size) */
    float softcap;            /* default: none */
    uint64_t max_query_count; /* backward only: the most B * Sq, or T; default: `max_q_len` */
    float dropout;            /* the share of the weights that is dropped, from 0 to 1 */
} ak_attention_desc;

enum {
    AK_ATTENTION_OFFSET_SET = 1 << 16, /* flags of ak_attention_args */
    AK_ATTENTION_KV_LEN_SET = 1 << 17,
    /* A promise that spares reading the mask ahead: the workspace's last user was a forward call of
     * this plan with the same sizes, `kv_len` and mask, and the mask has not changed since. */
    AK_ATTENTION_SAME_MASK = 1 << 18
};

/* One call. B is the batch, H and Hkv the head counts, Sq and Sk the lengths, Dk and Dv the head
 * sizes, T and Tk the total tokens of packed sequences. Optional tensors are NULL when absent.
 * Outputs must not overlap inputs or each other. A length or page number on the device that is out
 * of range makes its rows NaN, and the stream reports AK_ERROR_OUT_OF_RANGE. Packed rows that
 * belong to no sequence are 0. Dense K and V may have a batch of 1, which all sequences read. */
typedef struct ak_attention_args {
    uint32_t struct_size;
    uint32_t flags;     /* AK_ATTENTION_OFFSET_SET, _KV_LEN_SET and _SAME_MASK */
    const ak_tensor *q; /* (B, H, Sq, Dk); packed: (T, H, Dk) */
    const ak_tensor *k; /* (B, Hkv, Sk, Dk); packed: (Tk, Hkv, Dk); paged: (pages, Hkv, page, Dk) */
    const ak_tensor *v; /* as `k`, with Dv */
    const ak_tensor *out;  /* as `q`, with Dv */
    const ak_tensor *lse;  /* optional output, f32 (B, H, Sq); packed: (H, T) */
    const ak_tensor *mask; /* broadcasts to (B, H, Sq, Sk) as in NumPy; not with packed sequences */
    const ak_tensor *kv_lens;      /* optional, i32 (B): each sequence's keys; negative: none */
    const ak_tensor *sinks;        /* optional, f32 (H) */
    const ak_tensor *alibi_slopes; /* f32 (H) */
    const ak_tensor *page_table;   /* i32 (B, n): key j is in page [b][j / page]; Sk is n * page */
    const ak_tensor
        *cu_seqlens_q; /* i32 (B + 1): where each packed sequence starts, then the end */
    const ak_tensor *cu_seqlens_k;   /* the same for keys; default: `cu_seqlens_q` */
    ak_buffer *workspace;            /* ak_plan_info.workspace_bytes, for one stream at a time */
    uint64_t workspace_offset_bytes; /* a multiple of 16 */
    int32_t offset; /* query i is at position i + offset; default: kv_len - q_len, per sequence */
    /* Keys in use, when K and V have room for more; default: Sk. With `kv_lens` it is the longest
     * that is expected, and only sizes the work. */
    uint32_t kv_len;
    /* Optional output for the backward pass: f32 (B, H, Sq, AK_STATS_SIZE); packed: (H, T,
     * AK_STATS_SIZE), with rows on 16-byte boundaries. It keeps each row's maximum and sum apart,
     * in a form that only this version of the library can read. */
    const ak_tensor *stats;
    /* f32 (H), finite: head h adds the mask times mask_factors[h]. -inf hides at any factor. */
    const ak_tensor *mask_factors;
    /* With dropout: the same seed drops the same weights, so give each layer and step its own. */
    uint64_t seed;
} ak_attention_args;

AK_API ak_status ak_attention_plan(ak_device *device, const ak_attention_desc *desc,
                                   const ak_plan_options *options, ak_plan **plan);

/* Records one call. The structs may be reused at once; the buffers are in use until the stream
 * has finished. */
AK_API ak_status ak_attention_run(ak_stream *stream, const ak_plan *plan,
                                  const ak_attention_args *args);

/* ---- Attention backward ---- */

/* Gradients have the sizes and the type of their tensors, with strides of their own. They are
 * overwritten, with zeros for keys that no query sees. */
typedef struct ak_attention_backward_args {
    uint32_t struct_size;
    uint32_t flags; /* none is defined */
    /* The forward call, with the `out` and `stats` that it wrote. Its `lse` and its workspace are
     * not used. Any variant may have run it. */
    const ak_attention_args *forward;
    const ak_tensor *dout;
    const ak_tensor *dq;
    const ak_tensor *dk;
    const ak_tensor *dv;
    const ak_tensor *dsinks; /* optional, f32 (H) */
    /* f32, with the mask's sizes: summed over the axes along which that repeats. */
    const ak_tensor *dmask;
    ak_buffer *workspace; /* of the backward plan */
    uint64_t workspace_offset_bytes;
} ak_attention_backward_args;

/* `desc` is the forward plan's, with `max_query_count` set. A paged cache, and K or V of another
 * type than Q, are refused as unsupported, as is a call whose sequences share K and V. */
AK_API ak_status ak_attention_backward_plan(ak_device *device, const ak_attention_desc *desc,
                                            const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_attention_backward_run(ak_stream *stream, const ak_plan *plan,
                                           const ak_attention_backward_args *args);

/* ---- Appending to a KV cache ---- */

/* Floats are rounded to nearest. Blocks are quantised as ggml's reference code does it. */
typedef struct ak_kv_append_desc {
    uint32_t struct_size;
    uint32_t flags;   /* none is defined */
    uint32_t dtype;   /* of the new keys and values: f32, f16 or bf16 */
    uint32_t k_dtype; /* of the K cache: those, or a quantised type; default: `dtype` */
    uint32_t v_dtype; /* likewise */
} ak_kv_append_desc;

/* Token t of sequence b goes to position `positions[b] + position + t`. With `positions` set to
 * attention's `kv_lens`, a `position` of -T makes the new tokens the last of each sequence.
 *
 * A token past the cache's end is an error: of the call without `positions`, and else of the
 * stream, AK_ERROR_OUT_OF_RANGE, as are a page number past the pool, and a negative position for
 * only some of a sequence's tokens. Negative positions for all of them, or a negative page, mark an
 * idle slot, whose tokens are skipped. Two tokens must not go to the same place. */
typedef struct ak_kv_append_args {
    uint32_t struct_size;
    uint32_t flags;              /* none is defined */
    const ak_tensor *k;          /* (B, Hkv, T, Dk) */
    const ak_tensor *v;          /* (B, Hkv, T, Dv); optional, together with `v_cache` */
    const ak_tensor *k_cache;    /* as attention's `k`, plain or paged */
    const ak_tensor *v_cache;    /* as attention's `v` */
    const ak_tensor *positions;  /* optional, i32 (B) */
    const ak_tensor *page_table; /* as attention's; with it the caches are paged */
    int64_t position;            /* from 0, or with `positions` from -AK_MAX_LENGTH */
} ak_kv_append_args;

/* The plan fixes only the types, and needs no workspace. */
AK_API ak_status ak_kv_append_plan(ak_device *device, const ak_kv_append_desc *desc,
                                   const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_kv_append_run(ak_stream *stream, const ak_plan *plan,
                                  const ak_kv_append_args *args);

/* ---- Softmax and log-softmax ---- */

enum {
    AK_SOFTMAX_LOG = 1 << 0,
    AK_SOFTMAX_SCALE_SET = 1 << 1
};

/* out = softmax(scale * x + mask) over the last axis. */
typedef struct ak_softmax_desc {
    uint32_t struct_size;
    uint32_t flags;      /* AK_SOFTMAX_* */
    uint32_t dtype;      /* f32, f16 or bf16 */
    uint32_t mask_dtype; /* as in ak_attention_desc */
    uint32_t max_width;  /* 1 to AK_MAX_LENGTH; the kernel is shaped for this width */
    float scale;         /* default: 1 */
} ak_softmax_desc;

typedef struct ak_softmax_args {
    uint32_t struct_size;
    uint32_t flags;        /* none is defined */
    const ak_tensor *x;    /* rank 1 to 4 */
    const ak_tensor *out;  /* the same sizes; may be the very same view as `x` */
    const ak_tensor *mask; /* broadcasts to `x` as in NumPy */
    ak_buffer *workspace;
    uint64_t workspace_offset_bytes;
} ak_softmax_args;

AK_API ak_status ak_softmax_plan(ak_device *device, const ak_softmax_desc *desc,
                                 const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_softmax_run(ak_stream *stream, const ak_plan *plan,
                                const ak_softmax_args *args);

/* The gradient for `x`. It needs only the output, in which the mask has left its mark. */
typedef struct ak_softmax_backward_args {
    uint32_t struct_size;
    uint32_t flags;        /* none is defined */
    const ak_tensor *out;  /* what the forward call wrote */
    const ak_tensor *dout; /* the same sizes */
    const ak_tensor *dx;   /* the same sizes; may be the very same view as `dout` or `out` */
    ak_buffer *workspace;  /* of the backward plan */
    uint64_t workspace_offset_bytes;
} ak_softmax_backward_args;

/* `desc` is the forward plan's. */
AK_API ak_status ak_softmax_backward_plan(ak_device *device, const ak_softmax_desc *desc,
                                          const ak_plan_options *options, ak_plan **plan);
AK_API ak_status ak_softmax_backward_run(ak_stream *stream, const ak_plan *plan,
                                         const ak_softmax_backward_args *args);

#ifdef __cplusplus
}
#endif

#endif
