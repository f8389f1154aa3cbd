/* For `attnkit check --kernel LIBRARY:SYMBOL`: the function that wraps your own attention kernel.
 * It needs nothing of the library but this header. docs/kernels.md has the rest. */
#ifndef ATTNKIT_KERNEL_H
#define ATTNKIT_KERNEL_H

#include <attnkit/attnkit.h>

/* What a call needs beyond dense attention in one type. Decline every bit that you do not know. */
#define AK_KERNEL_CAUSAL 0x1U       /* query i sees the keys up to i + offset */
#define AK_KERNEL_GROUPED 0x2U      /* head h reads KV head h / (head_count / kv_head_count) */
#define AK_KERNEL_STRIDED 0x4U      /* some tensor is not dense in (B, H, S, D) */
#define AK_KERNEL_VALUE_SIZE 0x8U   /* value_head_size is not head_size */
#define AK_KERNEL_MIXED_TYPES 0x10U /* k or v has another type than q, perhaps a quantised one */
#define AK_KERNEL_MASK 0x20U        /* true attends; a floating mask is added to the scores */
#define AK_KERNEL_WINDOW 0x40U      /* keys before and after i + offset; -1 is all */
#define AK_KERNEL_SOFTCAP 0x80U     /* scores become softcap * tanh(score / softcap) */
#define AK_KERNEL_SINKS 0x100U      /* one more score for each head, which has no value */
#define AK_KERNEL_ALIBI 0x200U      /* adds -slope * |i + offset - key| */
#define AK_KERNEL_GRADIENTS 0x400U  /* dout is given: write dq, dk and dv too */

/* Host memory, with the axes (B, H, S, D), of which the last is contiguous. A mask has the axes
 * (B, H, queries, keys), and a stride of 0 where it broadcasts. Sinks and slopes are H floats. */
typedef struct ak_kernel_tensor {
    void *data; /* NULL when absent */
    uint64_t size_bytes;
    int64_t strides[AK_MAX_RANK]; /* in elements */
    uint64_t dtype;               /* ak_dtype */
} ak_kernel_tensor;

typedef struct ak_kernel_call {
    uint32_t struct_size;
    uint32_t features; /* AK_KERNEL_* */
    int64_t batch;
    int64_t head_count;
    int64_t kv_head_count;
    int64_t q_len;
    int64_t kv_len;
    int64_t head_size;
    int64_t value_head_size;
    int64_t offset; /* kv_len - q_len, unless the case says otherwise */
    int64_t window_left;
    int64_t window_right;
    float scale;
    float softcap;
    ak_kernel_tensor q;
    ak_kernel_tensor k;
    ak_kernel_tensor v;
    ak_kernel_tensor out;
    ak_kernel_tensor mask;
    ak_kernel_tensor sinks;
    ak_kernel_tensor alibi_slopes;
    ak_kernel_tensor dout;
    ak_kernel_tensor dq;
    ak_kernel_tensor dk;
    ak_kernel_tensor dv;

    /* You may ignore the rest. To keep copies out of the time, run the kernel `repeats` times and
     * set `seconds` to their total. */
    uint32_t repeats;
    uint32_t on_gpu; /* set it, and the large cases keep their full size */
    double seconds;
    uint64_t peak_bytes; /* of device memory, the tensors included */
    char message[256];   /* why you declined or failed */
} ak_kernel_call;

/* AK_OK once the outputs are written, AK_ERROR_UNSUPPORTED to decline, and any other to fail. */
typedef ak_status (*ak_kernel_function)(ak_kernel_call *call);

#endif
