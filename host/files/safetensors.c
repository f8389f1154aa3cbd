#include "files/safetensors.h"

#include "support/system.h"
#include "support/text.h"

#include <cjson/cJSON.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 4 << 20,
    NARROWING_CHUNK = 4096
};

typedef struct stored_type {
    const char *name;
    ak_dtype dtype;
    int bytes;
} stored_type;

/* The first row of a dtype is the one that is written. */
static const stored_type stored_types[] = {
    {"F32", AK_F32, 4},   {"F16", AK_F16, 2}, {"BF16", AK_BF16, 2}, {"I32", AK_I32, 4},
    {"BOOL", AK_BOOL, 1}, {"I64", AK_I32, 8}, {"F64", AK_F32, 8},
};

typedef struct reader {
    FILE *file;
    uint64_t data_start, data_bytes;
    uint64_t claimed_bytes; /* by the tensors so far */
    uint64_t starts[MAX_SLOTS], ends[MAX_SLOTS];
} reader;

static cJSON *parse_header(const char *bytes, size_t length)
{
    cJSON *header = strlen(bytes) == length ? cJSON_ParseWithOpts(bytes, NULL, true) : NULL;
    if (!cJSON_IsObject(header)) {
        cJSON_Delete(header);
        failure_set("its header is not a JSON object, so it is damaged or not a safetensors file");
        return NULL;
    }
    return header;
}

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
    if (length > MAX_HEADER_BYTES) {
        failure_set("its header has %" PRIu64 " bytes, and the limit is %d", length,
                    MAX_HEADER_BYTES);
        return NULL;
    }
    from->data_start = LENGTH_BYTES + length;
    from->data_bytes = file_bytes - from->data_start;
    char *bytes = allocate((size_t)length + 1, 1);
    cJSON *header = system_read_at(from->file, LENGTH_BYTES, bytes, (size_t)length)
                        ? parse_header(bytes, (size_t)length)
                        : NULL;
    free(bytes);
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
    failure_set("its dtype is %.40s, not F64, F32, F16, BF16, I64, I32 or BOOL",
                name ? name : "missing");
    return NULL;
}

static bool narrow(const uint8_t *wide, int64_t offset, array *tensor)
{
    int64_t integer = 0;
    double real = 0;
    memcpy(&integer, wide, sizeof integer);
    memcpy(&real, wide, sizeof real);
    if (tensor->dtype == AK_I32 && (integer < INT32_MIN || integer > INT32_MAX)) {
        return FAIL("it holds %" PRId64 ", which does not fit in 32 bits", integer);
    }
    if (tensor->dtype == AK_F32 && isfinite(real) && isinf((float)real)) {
        return FAIL("it holds %g, which does not fit in f32", real);
    }
    array_set(tensor, offset, tensor->dtype == AK_I32 ? (double)integer : real);
    return true;
}

static bool read_narrowing(FILE *file, uint64_t start, array *tensor)
{
    uint8_t wide[NARROWING_CHUNK][sizeof(int64_t)];
    size_t count = tensor->size_bytes / sizeof(int32_t);
    for (size_t index = 0; index < count; index++) {
        size_t ahead = count - index < NARROWING_CHUNK ? count - index : NARROWING_CHUNK;
        if ((index % NARROWING_CHUNK == 0 &&
             !system_read_at(file, start + index * sizeof *wide, wide, ahead * sizeof *wide)) ||
            !narrow(wide[index % NARROWING_CHUNK], (int64_t)index, tensor)) {
            return false;
        }
    }
    return true;
}

static bool claim_bytes(reader *from, int slot, const cJSON *entry, uint64_t needed_bytes)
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
    for (int other = 0; other < MAX_SLOTS && start < end; other++) {
        if (start < from->ends[other] && from->starts[other] < end) {
            return FAIL("its bytes overlap another tensor's");
        }
    }
    from->starts[slot] = start;
    from->ends[slot] = end;
    from->claimed_bytes += needed_bytes;
    return true;
}

static bool read_tensor(reader *from, int slot, const cJSON *entry, array *tensor)
{
    if (tensor->dtype) {
        return FAIL("it is listed twice");
    }
    int64_t sizes[AK_MAX_RANK] = {1};
    const stored_type *type = read_type(entry);
    int rank = type ? read_counts(entry, "shape", AK_MAX_RANK, sizes) : -1;
    if (rank < 0 || !array_define(tensor, type->dtype, rank ? rank : 1, sizes, 0)) {
        return false;
    }
    uint64_t widening = (uint64_t)(type->bytes / element_bytes(type->dtype, 1));
    if (!claim_bytes(from, slot, entry, tensor->size_bytes * widening) || !array_allocate(tensor)) {
        return false;
    }
    uint64_t start = from->data_start + from->starts[slot];
    return widening > 1 ? read_narrowing(from->file, start, tensor)
                        : system_read_at(from->file, start, tensor->data, tensor->size_bytes);
}

static bool read_tensors(reader *from, const cJSON *header, problem *subject)
{
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0) {
            continue;
        }
        int slot = operation_find_input(subject->operation, entry->string);
        if (slot < 0) {
            return false;
        }
        if (!read_tensor(from, slot, entry, &subject->tensors[slot])) {
            return FAIL("tensor %s: %s", entry->string, failure_message());
        }
    }
    return from->claimed_bytes == from->data_bytes ||
           FAIL("%" PRIu64 " of its bytes belong to no tensor",
                from->data_bytes - from->claimed_bytes);
}

bool safetensors_read(const char *path, problem *subject)
{
    uint64_t file_bytes = 0;
    reader from = {.file = system_open_file(path, &file_bytes)};
    cJSON *header = from.file ? read_header(&from, file_bytes) : NULL;
    bool complete = header && read_tensors(&from, header, subject);
    cJSON_Delete(header);
    if (from.file) {
        (void)fclose(from.file);
    }
    return complete || FAIL("%s: %s", path, failure_message());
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
                add_entry(&header, kind->slots[slot].name, tensor, data_bytes);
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
