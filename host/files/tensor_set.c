#include "files/tensor_set.h"

#include "files/catalog.h"
#include "files/names.h"
#include "support/system.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_UNUSED_BYTES = 200
};

typedef struct gathering {
    tensor_set *set;
    const tensor_sources *sources;
    text origins[MAX_SLOTS];
} gathering;

static void pass_over(tensor_set *set, const char *name)
{
    if (set->unused.length < MAX_UNUSED_BYTES) {
        text_add(&set->unused, "%s%.80s", set->unused.length ? ", " : "", name);
        text_add(&set->unused, "%s", set->unused.length < MAX_UNUSED_BYTES ? "" : ", ...");
    }
}

static void remember_unknown(tensor_set *set, const stored_tensor *stored)
{
    const npy_header *format = &stored->format;
    unknown_tensor found = {0};
    if ((format->kind == 'f' || format->kind == 'V') && format->element_count > 0 &&
        format->rank <= AK_MAX_RANK &&
        array_define(&found.shape, AK_F32, format->rank ? format->rank : 1,
                     format->rank ? format->sizes : (const int64_t[]){1}, 0)) {
        text_add(&found.name, "%.80s", text_string(&stored->name));
        set->unknown = reallocate(set->unknown, set->unknown_count + 1, sizeof *set->unknown);
        set->unknown[set->unknown_count++] = found;
    }
}

/* Masks of 0 and 1 are often saved as integers. */
static bool make_boolean(array *mask)
{
    for (int64_t offset = 0; offset < array_row_count(mask) * array_width(mask); offset++) {
        double value = array_get(mask, offset);
        if (value != 0 && value != 1) {
            return FAIL("it holds %.0f, but a mask of integers may hold only 0 and 1", value);
        }
    }
    return array_convert(mask, AK_BOOL);
}

static bool load(const slot_spec *spec, const stored_tensor *stored, array *tensor)
{
    bool is_mask = spec->types & TYPE_BIT(AK_BOOL);
    if (!stored_load(stored, is_mask || (spec->flags & SLOT_OUTPUT), tensor)) {
        return false;
    }
    if (tensor->dtype == AK_I32 && is_mask) {
        return make_boolean(tensor);
    }
    if (tensor->dtype == AK_I32 && stored->format.element_bytes == 2 &&
        !(spec->types & TYPE_BIT(AK_I32))) {
        return FAIL("it has the type %s; if those are the bits of bf16, save it as .view(\"V2\"), "
                    "as float32 or in safetensors",
                    stored->format.type_name);
    }
    return !(spec->flags & SLOT_WIDENED) || !element_is_floating(tensor->dtype) ||
           array_convert(tensor, AK_F32);
}

static bool is_kept(const tensor_sources *sources, const char *path)
{
    for (size_t index = 0; index < COUNT_OF(sources->destinations); index++) {
        const char *destination = sources->destinations[index];
        if (destination && system_same_file(path, destination)) {
            return FAIL("the results would replace the input %s", path);
        }
    }
    return true;
}

static bool take(gathering *work, const stored_tensor *stored, int slot)
{
    const operation *kind = work->set->operation;
    const char *name = text_string(&stored->name);
    const char *path = text_string(&stored->path);
    if (!is_kept(work->sources, path)) {
        return false;
    }
    if (slot < 0 && !work->sources->with_results) {
        (void)operation_refuse_input(kind, name);
        return FAIL("%s: %s", path, failure_message());
    }
    if (slot < 0) {
        remember_unknown(work->set, stored);
    }
    if (slot < 0 || ((kind->slots[slot].flags & SLOT_OUTPUT) && !work->sources->with_results)) {
        pass_over(work->set, name);
        return true;
    }
    if (work->origins[slot].length) {
        return FAIL(
            "%s is listed twice: as %s, and as \"%.80s\" in %s; choose one with %s=FILE:TENSOR",
            kind->slots[slot].name, work->origins[slot].bytes, name, path, kind->slots[slot].name);
    }
    text_add(&work->origins[slot], "\"%.80s\" in %s", name, path);
    work->set->is_scalar[slot] = stored->format.rank == 0;
    return load(&kind->slots[slot], stored, &work->set->tensors[slot]) ||
           FAIL("%s: tensor %.80s: %s", path, name, failure_message());
}

static bool exists(const char *path)
{
    return system_same_file(path, path);
}

/* The slot that an operand NAME=FILE names, or -1. */
static int named_slot(const operation *kind, const char *operand)
{
    const char *equals = strchr(operand, '=');
    if (!equals || exists(operand)) {
        return -1;
    }
    text name = {0};
    text_add(&name, "%.*s", (int)(equals - operand), operand);
    int slot = slot_for_name(kind, text_string(&name), false);
    text_free(&name);
    return slot;
}

static bool take_named(gathering *work, int slot, const char *source)
{
    const operation *kind = work->set->operation;
    const char *colon = exists(source) ? NULL : strrchr(source, ':');
    text path = {0};
    text_add(&path, "%.*s", (int)(colon ? (size_t)(colon - source) : strlen(source)), source);
    colon = colon && exists(text_string(&path)) ? colon : NULL;
    stored_list list = {0};
    bool listed = catalog_add(colon ? path.bytes : source, &list);
    bool taken = listed;
    for (size_t index = 0; taken && index < list.count; index++) {
        const char *name = text_string(&list.items[index].name);
        if (colon ? strcmp(name, colon + 1) == 0
                  : list.count == 1 ||
                        slot_for_name(kind, name, kind->slots[slot].flags & SLOT_OUTPUT) == slot) {
            taken = take(work, &list.items[index], slot);
            listed = false;
        }
    }
    stored_list_free(&list);
    text_free(&path);
    return taken && (!listed || FAIL("%s: no such tensor is there; choose one with %s=FILE:TENSOR",
                                     source, kind->slots[slot].name));
}

static bool holds_only_results(const operation *kind, const stored_list *list)
{
    bool has_result = false;
    for (size_t index = 0; index < list->count; index++) {
        int slot = slot_for_name(kind, text_string(&list->items[index].name), false);
        unsigned flags = slot < 0 ? 0 : kind->slots[slot].flags;
        if (flags & SLOT_REQUIRED) {
            return false;
        }
        has_result |= (flags & SLOT_OUTPUT) != 0;
    }
    return has_result;
}

/* `chosen` has a bit for each slot that a NAME=FILE has filled; those win. */
static bool take_all(gathering *work, const char *path, uint32_t chosen)
{
    const operation *kind = work->set->operation;
    stored_list list = {0};
    bool taken = is_kept(work->sources, path) && catalog_add(path, &list);
    bool prefer_output = work->sources->with_results && holds_only_results(kind, &list);
    for (size_t index = 0; taken && index < list.count; index++) {
        const char *name = text_string(&list.items[index].name);
        int slot = slot_for_name(kind, name, prefer_output);
        if (slot >= 0 && (chosen >> slot & 1U)) {
            pass_over(work->set, name);
        } else {
            taken = take(work, &list.items[index], slot);
        }
    }
    stored_list_free(&list);
    return taken;
}

static bool gather(gathering *work)
{
    const tensor_sources *sources = work->sources;
    uint32_t chosen = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (const char *const *operand = sources->operands;
             operand < sources->operands + sources->count; operand++) {
            int slot = named_slot(work->set->operation, *operand);
            if ((slot >= 0) != (pass == 0)) {
                continue;
            }
            if (!(slot >= 0 ? take_named(work, slot, strchr(*operand, '=') + 1)
                            : take_all(work, *operand, chosen))) {
                return false;
            }
            chosen |= slot >= 0 ? 1U << slot : 0;
            text_add(&work->set->origin, "%s%s", work->set->origin.length ? ", " : "", *operand);
        }
    }
    return true;
}

static bool choose_direction(tensor_set *set, const operation *forward)
{
    const operation *backward = forward->backward;
    if (!backward || set->tensors[operation_find_slot(backward, "dout")].dtype) {
        return true;
    }
    set->operation = forward;
    for (int slot = forward->slot_count; slot < backward->slot_count; slot++) {
        if (set->tensors[slot].dtype) {
            return FAIL("%s: %s cannot be judged without dout, the gradient of the output",
                        text_string(&set->origin), backward->slots[slot].name);
        }
    }
    return true;
}

bool tensor_set_read(tensor_set *set, const operation *kind, const tensor_sources *sources)
{
    *set = (tensor_set){.operation = kind->backward ? kind->backward : kind,
                        .with_results = sources->with_results};
    gathering work = {.set = set, .sources = sources};
    bool complete = gather(&work) && choose_direction(set, kind);
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        text_free(&work.origins[slot]);
    }
    return complete;
}

void tensor_set_free(tensor_set *set)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        array_free(&set->tensors[slot]);
    }
    while (set->unknown_count > 0) {
        text_free(&set->unknown[--set->unknown_count].name);
    }
    free(set->unknown);
    set->unknown = NULL;
    text_free(&set->origin);
    text_free(&set->unused);
}
