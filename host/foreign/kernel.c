/* Tells the kinds of kernel apart, and calls those that are C functions. */
#include "foreign/kernel.h"

#include "isolation/worker.h"
#include "operation/trial.h"
#include "ops/attention/reference_score.h"
#include "support/system.h"

#include <stdlib.h>
#include <string.h>

enum {
    MARGIN_BYTES = 1 << 16 /* of NaN on both sides of each tensor */
};

static const char ggml_prefix[] = "ggml:";

#define MEMBER(slot, name)                               \
    {                                                    \
        ATTENTION_##slot, offsetof(ak_kernel_call, name) \
    }
static const struct {
    int slot;
    size_t offset;
} members[] = {MEMBER(Q, q),
               MEMBER(K, k),
               MEMBER(V, v),
               MEMBER(OUT, out),
               MEMBER(MASK, mask),
               MEMBER(SINKS, sinks),
               MEMBER(DOUT, dout),
               MEMBER(DQ, dq),
               MEMBER(DK, dk),
               MEMBER(DV, dv),
               MEMBER(ALIBI_SLOPES, alibi_slopes)};

static ak_kernel_tensor *member_of(ak_kernel_call *call, size_t index)
{
    return (void *)((char *)call + members[index].offset);
}

bool kernel_is_python(const char *spec)
{
    return !spec || strcmp(spec, "-") == 0 || glob_matches("*.py:*", spec) ||
           glob_matches("sdpa:*", spec);
}

static bool load_function(kernel *theirs, const char *colon)
{
    text library = {0};
    text_add(&library, "%.*s", (int)(colon - theirs->spec), theirs->spec);
    /* The loader would not look for a bare name in the working directory. */
    if (!strpbrk(library.bytes, "/\\") && system_same_file(library.bytes, library.bytes)) {
        text_free(&library);
        text_add(&library, "./%.*s", (int)(colon - theirs->spec), theirs->spec);
    }
    theirs->facts = (kernel_facts){.kind = "c", .convention = "through ak_kernel_call"};
    (void)snprintf(theirs->facts.name, sizeof theirs->facts.name, "%s", colon + 1);
    (void)snprintf(theirs->facts.device, sizeof theirs->facts.device, "%s", library.bytes);
    bool found = system_find_function(library.bytes, colon + 1, (void *)&theirs->function);
    text_free(&library);
    return found;
}

bool kernel_load(kernel *theirs)
{
    if (theirs->is_loaded) {
        return true;
    }
    const char *spec = theirs->spec;
    if (kernel_is_python(spec)) {
        return theirs->is_loaded = python_load(theirs);
    }
    const char *colon = strrchr(spec, ':');
    if (!colon || !colon[1] || colon == spec) {
        return FAIL("it must be FILE.py:NAME, LIBRARY:SYMBOL, sdpa:BACKEND or ggml:LIBRARY");
    }
    return theirs->is_loaded = strncmp(spec, ggml_prefix, strlen(ggml_prefix)) == 0
                                   ? ggml_load(theirs, spec + strlen(ggml_prefix))
                                   : load_function(theirs, colon);
}

void kernel_unload(kernel *theirs)
{
    if (theirs->is_loaded && !theirs->function) {
        python_unload(theirs);
    }
}

static bool is_dense(const array *tensor)
{
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; stride *= tensor->sizes[axis--]) {
        if (tensor->sizes[axis] > 1 && tensor->strides[axis] != stride) {
            return false;
        }
    }
    return true;
}

static uint32_t features_of(const problem *subject, const ak_kernel_call *call)
{
    bool is_strided = false;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        is_strided |= !is_dense(&subject->tensors[slot]);
    }
    return (subject->options.own[ATTENTION_CAUSAL].set ? AK_KERNEL_CAUSAL : 0) |
           (call->head_count != call->kv_head_count ? AK_KERNEL_GROUPED : 0) |
           (is_strided ? AK_KERNEL_STRIDED : 0) |
           (call->head_size != call->value_head_size ? AK_KERNEL_VALUE_SIZE : 0) |
           (call->k.dtype != call->q.dtype || call->v.dtype != call->q.dtype ? AK_KERNEL_MIXED_TYPES
                                                                             : 0) |
           (call->mask.dtype ? AK_KERNEL_MASK : 0) |
           (call->window_left >= 0 || call->window_right >= 0 ? AK_KERNEL_WINDOW : 0) |
           (call->softcap > 0 ? AK_KERNEL_SOFTCAP : 0) | (call->sinks.dtype ? AK_KERNEL_SINKS : 0) |
           (call->alibi_slopes.dtype ? AK_KERNEL_ALIBI : 0) |
           (call->dout.dtype ? AK_KERNEL_GRADIENTS : 0);
}

ak_kernel_call kernel_describe(const problem *subject)
{
    const option_value *own = subject->options.own;
    attention_sizes sizes = attention_sizes_of(subject);
    sequence first = attention_sequence(subject, 0);
    ak_kernel_call call = {
        .struct_size = sizeof call,
        .batch = sizes.batch,
        .head_count = sizes.head_count,
        .kv_head_count = sizes.kv_head_count,
        .q_len = first.q_len,
        .kv_len = first.kv_len,
        .head_size = sizes.head_size,
        .value_head_size = sizes.value_head_size,
        .offset = first.offset,
        .window_left = own[ATTENTION_WINDOW_LEFT].set ? own[ATTENTION_WINDOW_LEFT].whole : -1,
        .window_right = own[ATTENTION_WINDOW_RIGHT].set ? own[ATTENTION_WINDOW_RIGHT].whole : -1,
        .scale = (float)attention_scale(subject),
        .softcap = own[ATTENTION_SOFTCAP].real,
        .repeats = 1};
    for (size_t index = 0; index < COUNT_OF(members); index++) {
        const array *tensor = &subject->tensors[members[index].slot];
        ak_kernel_tensor *view = member_of(&call, index);
        *view = (ak_kernel_tensor){tensor->data, tensor->size_bytes, .dtype = tensor->dtype};
        for (int axis = 0; axis < tensor->rank; axis++) {
            bool broadcasts = members[index].slot == ATTENTION_MASK && tensor->sizes[axis] == 1;
            view->strides[AK_MAX_RANK - tensor->rank + axis] =
                broadcasts ? 0 : tensor->strides[axis];
        }
    }
    call.features = features_of(subject, &call);
    return call;
}

/* Points the call at copies of the tensors, between margins. */
static bool copy_tensors(ak_kernel_call *call, array *copies)
{
    for (size_t index = 0; index < COUNT_OF(members); index++) {
        ak_kernel_tensor *view = member_of(call, index);
        array *copy = &copies[members[index].slot];
        if (!view->dtype) {
            continue;
        }
        *copy = (array){.dtype = AK_BOOL,
                        .size_bytes = (size_t)view->size_bytes + 2 * (size_t)MARGIN_BYTES};
        if (!array_allocate(copy)) {
            return false;
        }
        if (view->data) {
            memcpy(copy->data + MARGIN_BYTES, view->data, (size_t)view->size_bytes);
        }
        view->data = copy->data + MARGIN_BYTES;
    }
    return true;
}

static answer collect(const problem *subject, const array *copies, array *results)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const array *tensor = &subject->tensors[slot];
        if (!copies[slot].data) {
            continue;
        }
        const uint8_t *bytes = copies[slot].data + MARGIN_BYTES;
        const char *name = attention_slots[slot].name;
        if (!is_poison(copies[slot].data, MARGIN_BYTES) ||
            !is_poison(bytes + tensor->size_bytes, MARGIN_BYTES)) {
            failure_set("the kernel wrote outside %s", name);
            return ANSWER_BROKEN_PROMISE;
        }
        if (problem_has_output(subject, slot)) {
            results[slot] = *tensor;
            if (!array_allocate(&results[slot])) {
                return ANSWER_ERROR;
            }
            memcpy(results[slot].data, bytes, tensor->size_bytes);
        } else if (memcmp(bytes, tensor->data, tensor->size_bytes) != 0) {
            failure_set("the kernel changed its input %s", name);
            return ANSWER_BROKEN_PROMISE;
        }
    }
    return ANSWER_GIVEN;
}

static answer call_function(kernel *theirs, ak_kernel_call *call)
{
    ak_status status = theirs->function(call);
    worker_note_status(AK_OK, "");
    theirs->facts.on_gpu |= call->on_gpu != 0;
    theirs->peak_bytes = call->peak_bytes;
    if (status == AK_OK) {
        return ANSWER_GIVEN;
    }
    bool declined = status == AK_ERROR_UNSUPPORTED;
    failure_set(declined ? "declined" : "the kernel failed with status %d", (int)status);
    if (call->message[0]) {
        failure_set("%s: %.*s", failure_message(), (int)sizeof call->message, call->message);
    }
    return declined ? ANSWER_DECLINED : ANSWER_ERROR;
}

answer kernel_run(kernel *theirs, const problem *subject, guard_kind guard, array *results)
{
    if (!kernel_load(theirs)) {
        return ANSWER_ERROR;
    }
    if (!theirs->function) {
        return python_run(theirs, subject, THE_KERNEL, guard, results);
    }
    ak_kernel_call call = kernel_describe(subject);
    array copies[MAX_SLOTS] = {0};
    answer given = copy_tensors(&call, copies) ? call_function(theirs, &call) : ANSWER_ERROR;
    given = given == ANSWER_GIVEN ? collect(subject, copies, results) : given;
    outputs_free(copies);
    return given;
}

answer kernel_time(kernel *theirs, const problem *subject, contestant who, size_t call_count,
                   double *seconds)
{
    if (!theirs->function) {
        return python_time(theirs, who, call_count, seconds);
    }
    ak_kernel_call call = kernel_describe(subject);
    call.repeats = (uint32_t)call_count;
    array copies[MAX_SLOTS] = {0};
    answer given = copy_tensors(&call, copies) ? ANSWER_GIVEN : ANSWER_ERROR;
    double start = system_seconds();
    for (size_t done = 0; given == ANSWER_GIVEN && done < call_count && call.seconds == 0; done++) {
        given = call_function(theirs, &call);
    }
    *seconds = call.seconds > 0 ? call.seconds : system_seconds() - start;
    outputs_free(copies);
    return given;
}
