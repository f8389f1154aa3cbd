/* Kernels for `attnkit check --kernel`: a right one, and some that break a promise. */
#include <attnkit/kernel.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

ak_status right(ak_kernel_call *call);
ak_status unscaled(ak_kernel_call *call);
ak_status overruns(ak_kernel_call *call);
ak_status scribbles(ak_kernel_call *call);
ak_status crashes(ak_kernel_call *call);

static void attend_row(const ak_kernel_call *call, int64_t row)
{
    int64_t size = call->head_size;
    int64_t first_key = row / call->q_len * call->kv_len;
    int64_t last = call->features & AK_KERNEL_CAUSAL ? row % call->q_len + call->offset : INT64_MAX;
    const float *q = (const float *)call->q.data + row * size;
    double sums[AK_MAX_HEAD_SIZE] = {0};
    double total = 0;
    for (int64_t key = 0; key < call->kv_len && key <= last; key++) {
        const float *k = (const float *)call->k.data + (first_key + key) * size;
        const float *v = (const float *)call->v.data + (first_key + key) * size;
        double score = 0;
        for (int64_t column = 0; column < size; column++) {
            score += (double)q[column] * k[column] * call->scale;
        }
        total += exp(score);
        for (int64_t column = 0; column < size; column++) {
            sums[column] += exp(score) * v[column];
        }
    }
    for (int64_t column = 0; column < size; column++) {
        ((float *)call->out.data)[row * size + column] =
            total > 0 ? (float)(sums[column] / total) : 0;
    }
}

/* For scores that are not huge. */
ak_status right(ak_kernel_call *call)
{
    if ((call->features & ~AK_KERNEL_CAUSAL) || call->q.dtype != AK_F32) {
        (void)snprintf(call->message, sizeof call->message, "only plain f32");
        return AK_ERROR_UNSUPPORTED;
    }
    for (int64_t row = 0; row < call->batch * call->head_count * call->q_len; row++) {
        attend_row(call, row);
    }
    return AK_OK;
}

ak_status unscaled(ak_kernel_call *call)
{
    call->scale = 1;
    return right(call);
}

ak_status overruns(ak_kernel_call *call)
{
    ((char *)call->out.data)[call->out.size_bytes] = 0;
    return right(call);
}

ak_status scribbles(ak_kernel_call *call)
{
    *(char *)call->k.data ^= 1;
    return right(call);
}

ak_status crashes(ak_kernel_call *call)
{
    if (call->q_len % 2 == 1) {
        abort();
    }
    return right(call);
}
