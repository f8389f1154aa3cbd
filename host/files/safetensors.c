#include "files/safetensors.h"

#include "files/json_file.h"
#include "support/system.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8
};

typedef struct stored_type {
    const char *name;
    ak_dtype dtype; /* that is written as this, or 0 */
    char kind;      /* as in an npy_header */
    int bytes;
} stored_type;

static const stored_type stored_types[] = {
    {"F32", AK_F32, 'f', 4}, {"F16", AK_F16, 'f', 2},   {"BF16", AK_BF16, 'V', 2},
    {"I32", AK_I32, 'i', 4}, {"BOOL", AK_BOOL, 'b', 1}, {"F64", 0, 'f', 8},
    {"I64", 0, 'i', 8},      {"I16", 0, 'i', 2},        {"I8", 0, 'i', 1},
    {"U64", 0, 'u', 8},      {"U32", 0, 'u', 4},        {"U16", 0, 'u', 2},
    {"U8", 0, 'u', 1},       {"F8_E4M3", 0, '?', 1},    {"F8_E5M2", 0, '?', 1},
    {"F8_E8M0", 0, '?', 1},  {"C64", 0, '?', 8},
};

typedef struct reader {
    FILE *file;
    uint64_t data_start, data_bytes;
} reader;

static cJSON *read_header(reader *from, uint64_t file_bytes)
{
    uint64_t length = 0;
    if (file_bytes < LENGTH_BYTES) {
        failure_set("it has only %" PRIu64 " bytes, too few for a safetensors file", file_bytes);
        return NULL;
    }
    if (!system_read_at(from->file, 0, &length, LENGTH_BYTES)) {
        return NULL;
    }
    if (length > file_bytes - LENGTH_BYTES) {
        failure_set("it claims a header of %" PRIu64 " bytes but has %" PRIu64
                    " in all, so it is truncated or not a safetensors file",
                    length, file_bytes);
        return NULL;
    }
    if (length > MAX_JSON_BYTES) {
        failure_set("its header has %" PRIu64 " bytes, and the limit is %d", length,
                    MAX_JSON_BYTES);
        return NULL;
    }
    from->data_start = LENGTH_BYTES + length;
    from->data_bytes = file_bytes - from->data_start;
    char *bytes = allocate((size_t)length + 1, 1);
    cJSON *header = system_read_at(from->file, LENGTH_BYTES, bytes, (size_t)length)
                        ? json_parse_object(bytes, (size_t)length)
                        : NULL;
    free(bytes);
    if (!header) {
        failure_set("it is damaged or not a safetensors file; in its header, %s",
                    failure_message());
    }
    return header;
}

/* Returns how many numbers the entry's list holds, or -1. */
static int read_counts(const cJSON *entry, const char *key, int capacity, int64_t *counts)
{
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(entry, key);
    if (!cJSON_IsArray(list) || cJSON_GetArraySize(list) > capacity) {
        failure_set("\"%s\" must be a list of at most %d numbers", key, capacity);
        return -1;
    }
    int count = 0;
    for (const cJSON *item = list->child; item; item = item->next) {
        double value = cJSON_IsNumber(item) ? item->valuedouble : -1;
        if (value < 0 || value > 0x1p53 || value != floor(value)) {
            failure_set("\"%s\" must hold whole numbers from 0 to 2^53", key);
            return -1;
        }
        counts[count++] = (int64_t)value;
    }
    return count;
}

static const stored_type *read_type(const cJSON *entry)
{
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
    for (size_t index = 0; name && index < COUNT_OF(stored_types); index++) {
        if (strcmp(stored_types[index].name, name) == 0) {
            return &stored_types[index];
        }
    }
    failure_set("its dtype is %.40s, not F64, F32, F16, BF16, an integer or BOOL",
                name ? name : "missing");
    return NULL;
}

static bool claim_bytes(const reader *from, const cJSON *entry, uint64_t needed_bytes,
                        stored_tensor *stored)
{
    int64_t span[2] = {0};
    if (read_counts(entry, "data_offsets", 2, span) != 2 || span[1] < span[0]) {
        return FAIL("\"data_offsets\" must be a start and an end, in bytes");
    }
    uint64_t start = (uint64_t)span[0];
    uint64_t end = (uint64_t)span[1];
    if (end - start != needed_bytes) {
        return FAIL("its shape and type need %" PRIu64 " bytes, but its offsets span %" PRIu64,
                    needed_bytes, end - start);
    }
    if (end > from->data_bytes) {
        return FAIL("it ends at byte %" PRIu64 " of the data, which has only %" PRIu64
                    ", so the file is truncated",
                    end, from->data_bytes);
    }
    stored->start_bytes = from->data_start + start;
    stored->packed_bytes = needed_bytes;
    stored->unpacked_bytes = needed_bytes;
    return true;
}

static bool describe_tensor(const reader *from, const cJSON *entry, stored_tensor *stored)
{
    npy_header *format = &stored->format;
    const stored_type *type = read_type(entry);
    format->rank = type ? read_counts(entry, "shape", NPY_MAX_RANK, format->sizes) : -1;
    if (format->rank < 0) {
        return false;
    }
    format->type_name = type->name;
    format->kind = type->kind;
    format->element_bytes = type->bytes;
    double count = 1;
    for (int axis = 0; axis < format->rank; axis++) {
        count = fmin(count * (double)format->sizes[axis], 0x1p53);
    }
    if (count == 0x1p53) {
        return FAIL("its shape is too large for any file");
    }
    format->element_count = (uint64_t)count;
    return claim_bytes(from, entry, format->element_count * (uint64_t)type->bytes, stored);
}

static int compare_places(const void *first, const void *second)
{
    const stored_tensor *one = first;
    const stored_tensor *other = second;
    int order = (one->start_bytes > other->start_bytes) - (one->start_bytes < other->start_bytes);
    return order ? order : strcmp(text_string(&one->name), text_string(&other->name));
}

static bool check_coverage(const reader *from, stored_tensor *tensors, size_t count)
{
    uint64_t end = 0;
    uint64_t claimed_bytes = 0;
    qsort(tensors, count, sizeof *tensors, compare_places);
    for (const stored_tensor *one = tensors; one < tensors + count; one++) {
        if (one->packed_bytes && one->start_bytes < end) {
            return FAIL("tensor %.80s: its bytes overlap another tensor's",
                        text_string(&one->name));
        }
        end = one->packed_bytes ? one->start_bytes + one->packed_bytes : end;
        claimed_bytes += one->packed_bytes;
    }
    return claimed_bytes == from->data_bytes ||
           FAIL("%" PRIu64 " of its bytes belong to no tensor", from->data_bytes - claimed_bytes);
}

bool safetensors_list(FILE *file, uint64_t file_bytes, const char *path, stored_list *list)
{
    reader from = {.file = file};
    size_t first = list->count;
    cJSON *header = read_header(&from, file_bytes);
    bool listed = header != NULL;
    for (const cJSON *entry = header ? header->child : NULL; listed && entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0) {
            continue;
        }
        stored_tensor *stored = stored_list_add(list, path, entry->string, strlen(entry->string));
        listed = stored && (describe_tensor(&from, entry, stored) ||
                            FAIL("tensor %.80s: %s", entry->string, failure_message()));
    }
    cJSON_Delete(header);
    return listed && (list->count == first ||
                      check_coverage(&from, list->items + first, list->count - first));
}

static void add_entry(text *header, const char *name, const array *tensor, size_t start)
{
    const stored_type *type = stored_types;
    while (type->dtype != tensor->dtype) {
        type++;
    }
    text_add(header, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[", header->length > 1 ? "," : "", name,
             type->name);
    for (int axis = 0; axis < tensor->rank; axis++) {
        text_add(header, "%s%" PRId64, axis ? "," : "", tensor->sizes[axis]);
    }
    text_add(header, "],\"data_offsets\":[%zu,%zu]}", start, start + tensor->size_bytes);
}

bool safetensors_write(const char *path, const operation *kind, const array *tensors)
{
    byte_span spans[2 + MAX_SLOTS];
    size_t span_count = 2;
    size_t data_bytes = 0;
    text header = {0};
    text_add(&header, "{");
    /* Widest type first, so that every tensor is aligned for readers that map the file. */
    for (int64_t width = 4; width > 0; width /= 2) {
        for (int slot = 0; slot < kind->slot_count; slot++) {
            const array *tensor = &tensors[slot];
            if (tensor->dtype && element_bytes(tensor->dtype, 1) == width) {
                /* A state that goes in has the name of the one that comes out. */
                const char *name = kind->slots[slot].name;
                int first = operation_find_slot(kind, name);
                char own[64];
                (void)snprintf(own, sizeof own, "%s%s",
                               first < slot && tensors[first].dtype ? "final_" : "", name);
                add_entry(&header, own, tensor, data_bytes);
                spans[span_count++] = (byte_span){tensor->data, tensor->size_bytes};
                data_bytes += tensor->size_bytes;
            }
        }
    }
    text_add(&header, "}%*s", (int)(LENGTH_BYTES - 1 - header.length % LENGTH_BYTES), "");
    uint64_t length = header.length;
    spans[0] = (byte_span){&length, LENGTH_BYTES};
    spans[1] = (byte_span){header.bytes, header.length};
    bool written = system_write_file(path, spans, span_count);
    text_free(&header);
    return written;
}
