#include "model/gguf.h"

#include "support/system.h"
#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_HEADER_BYTES = 256 << 20,
    MAX_KEYS = 4096,
    MAX_TENSORS = 1 << 20,
    MAX_PARTS = 1024,
    MAX_KEPT_TEXT = 255,
    MAX_KEPT_ITEMS = 1024,
    MAX_RANK = 4
};

enum value_type {
    VALUE_F32 = 6,
    VALUE_BOOL = 7,
    VALUE_TEXT = 8,
    VALUE_LIST = 9,
    VALUE_F64 = 12,
    VALUE_TYPE_COUNT
};

/* By value_type. Those that are not named above are integers. */
static const uint8_t value_bytes[VALUE_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
static const unsigned signed_types = 1U << 1 | 1U << 3 | 1U << 5 | 1U << 11;

/* By ggml's number for a tensor's type. */
static const struct {
    uint16_t elements, bytes;
} blocks[] = {
    [0] = {1, 4},      [1] = {1, 2},      [2] = {32, 18},    [3] = {32, 20},    [6] = {32, 22},
    [7] = {32, 24},    [8] = {32, 34},    [9] = {32, 40},    [10] = {256, 84},  [11] = {256, 110},
    [12] = {256, 144}, [13] = {256, 176}, [14] = {256, 210}, [15] = {256, 292}, [16] = {256, 66},
    [17] = {256, 74},  [18] = {256, 98},  [19] = {256, 50},  [20] = {32, 18},   [21] = {256, 110},
    [22] = {256, 82},  [23] = {256, 136}, [24] = {1, 1},     [25] = {1, 2},     [26] = {1, 4},
    [27] = {1, 8},     [28] = {1, 8},     [29] = {256, 56},  [30] = {1, 2},     [34] = {256, 54},
    [35] = {256, 66},  [39] = {32, 17},   [40] = {64, 36},   [41] = {128, 18}};

typedef struct cursor {
    FILE *file;
    uint64_t at, size_bytes;
    bool is_big_endian;
    bool failed; /* from then on, all that is read is 0 */
} cursor;

#define STOP(from, ...) ((from)->failed = (from)->failed || !FAIL(__VA_ARGS__))

/* `data` may be NULL, to skip. */
static void take(cursor *from, void *data, uint64_t size_bytes)
{
    if (size_bytes > from->size_bytes - from->at) {
        STOP(from, "the file ends inside its GGUF header; was its download cut short?");
    } else if (from->at + size_bytes > MAX_HEADER_BYTES) {
        STOP(from, "its GGUF header is larger than %d MiB", MAX_HEADER_BYTES >> 20);
    }
    char skipped[4096];
    while (size_bytes > 0 && !from->failed) {
        size_t step = data || size_bytes < sizeof skipped ? (size_t)size_bytes : sizeof skipped;
        if (fread(data ? data : skipped, 1, step, from->file) != step) {
            STOP(from, "it could not be read");
        }
        from->at += step;
        size_bytes -= step;
    }
}

static uint64_t take_whole(cursor *from, size_t size_bytes)
{
    uint8_t bytes[8] = {0};
    uint64_t value = 0;
    take(from, bytes, size_bytes);
    for (size_t index = 0; index < size_bytes; index++) {
        value = value << 8 | bytes[from->is_big_endian ? index : size_bytes - 1 - index];
    }
    return from->failed ? 0 : value;
}

/* A text that is too long to keep gives "". */
static void take_text(cursor *from, char out[MAX_KEPT_TEXT + 1])
{
    uint64_t length = take_whole(from, 8);
    take(from, length <= MAX_KEPT_TEXT ? out : NULL, length);
    out[length <= MAX_KEPT_TEXT && !from->failed ? length : 0] = '\0';
}

static cJSON *take_single(cursor *from, uint64_t type, bool keeps)
{
    if (type == VALUE_TEXT) {
        char words[MAX_KEPT_TEXT + 1];
        take_text(from, words);
        return keeps ? cJSON_CreateString(words) : NULL;
    }
    if (type >= VALUE_TYPE_COUNT || type == VALUE_LIST) {
        STOP(from, "its GGUF header has a value of type %" PRIu64 " where none can be", type);
        return NULL;
    }
    uint64_t bits = take_whole(from, value_bytes[type]);
    uint64_t sign = signed_types >> type & 1 ? UINT64_C(1) << (8 * value_bytes[type] - 1) : 0;
    double number = bits & sign ? -(double)((~bits & (sign - 1)) + 1) : (double)bits;
    if (type == VALUE_F32) {
        float real = 0;
        memcpy(&real, &(uint32_t){(uint32_t)bits}, sizeof real);
        number = real;
    } else if (type == VALUE_F64) {
        memcpy(&number, &bits, sizeof number);
    }
    if (!keeps) {
        return NULL;
    }
    return type == VALUE_BOOL ? cJSON_CreateBool(bits != 0) : cJSON_CreateNumber(number);
}

static void take_entry(cursor *from, cJSON *metadata)
{
    char key[MAX_KEPT_TEXT + 1];
    take_text(from, key);
    uint64_t type = take_whole(from, 4);
    if (type != VALUE_LIST) {
        cJSON_AddItemToObject(metadata, key, take_single(from, type, true));
        return;
    }
    type = take_whole(from, 4);
    uint64_t count = take_whole(from, 8);
    bool keeps = count <= MAX_KEPT_ITEMS && type != VALUE_TEXT;
    cJSON *list = keeps ? cJSON_AddArrayToObject(metadata, key) : NULL;
    for (uint64_t index = 0; index < count && !from->failed; index++) {
        cJSON_AddItemToArray(list, take_single(from, type, list != NULL));
    }
    if (!keeps) { /* a reader that wants a number refuses this */
        cJSON_AddStringToObject(metadata, key, "a list too long to use");
    }
    if (strcmp(key, "tokenizer.ggml.tokens") == 0) {
        cJSON_AddNumberToObject(metadata, "vocab_size", (double)count);
    }
}

static void take_tensors(cursor *from, uint64_t count, gguf_header *header, bool *has_output)
{
    double total = 0;
    bool knows_every_type = true;
    for (uint64_t index = 0; index < count && !from->failed; index++) {
        char name[MAX_KEPT_TEXT + 1];
        take_text(from, name);
        *has_output |= strcmp(name, "output.weight") == 0;
        uint64_t rank = take_whole(from, 4);
        if (rank > MAX_RANK) {
            STOP(from, "its tensor %s has %" PRIu64 " axes, but may have %d", name, rank, MAX_RANK);
        }
        double elements = 1;
        for (uint64_t axis = 0; axis < rank && !from->failed; axis++) {
            elements *= (double)take_whole(from, 8);
        }
        uint64_t type = take_whole(from, 4);
        (void)take_whole(from, 8); /* where it lies */
        if (type < COUNT_OF(blocks) && blocks[type].elements > 0) {
            total += elements / blocks[type].elements * blocks[type].bytes;
        } else {
            knows_every_type = false;
        }
    }
    double after_header = (double)(from->size_bytes - from->at);
    header->is_cut_short |= total > after_header;
    header->weight_bytes += knows_every_type || total > after_header ? total : after_header;
}

static void take_header(cursor *from, cJSON *metadata, gguf_header *header, bool *has_output)
{
    char magic[4] = "";
    take(from, magic, sizeof magic);
    if (memcmp(magic, "GGUF", sizeof magic) != 0) {
        STOP(from, "it does not start as a GGUF file does%s",
             memcmp(magic, "vers", sizeof magic) == 0 ? "; it looks like a pointer of Git LFS"
                                                      : "");
    }
    uint64_t version = take_whole(from, 4);
    from->is_big_endian = version >= 1 << 24;
    version >>= from->is_big_endian ? 24 : 0;
    if (version != 2 && version != 3) {
        STOP(from, "it is GGUF of version %" PRIu64 ", and attnkit reads 2 and 3", version);
    }
    uint64_t tensor_count = take_whole(from, 8);
    uint64_t key_count = take_whole(from, 8);
    if (key_count > MAX_KEYS || tensor_count > MAX_TENSORS) {
        STOP(from, "its GGUF header has more than %d keys or %d tensors", MAX_KEYS, MAX_TENSORS);
    }
    for (uint64_t index = 0; index < key_count && !from->failed; index++) {
        take_entry(from, metadata);
    }
    take_tensors(from, tensor_count, header, has_output);
}

/* Adds the part's tensors to `header`, and gives its metadata, or NULL. */
static cJSON *read_part(const char *path, gguf_header *header, bool *has_output)
{
    cursor from = {0};
    from.file = system_open_file(path, &from.size_bytes);
    if (!from.file) {
        return NULL;
    }
    cJSON *metadata = cJSON_CreateObject();
    take_header(&from, metadata, header, has_output);
    (void)fclose(from.file);
    if (from.failed) {
        cJSON_Delete(metadata);
        return NULL;
    }
    return metadata;
}

/* Starts again from the first part, which alone has the model's metadata. */
static bool read_parts(const char *path, int count, gguf_header *header, bool *has_output)
{
    char ending[32];
    (void)snprintf(ending, sizeof ending, "-%s-of-%05d.gguf", "?????", count);
    size_t length = strlen(path);
    if (length < strlen(ending) || !glob_matches(ending, path + length - strlen(ending))) {
        return FAIL("it is one of %d parts, which cannot be found unless its name ends in %s",
                    count, ending);
    }
    cJSON_Delete(header->metadata);
    *header = (gguf_header){0};
    bool read = true;
    for (int part = 1; part <= count && read; part++) {
        text name = {0};
        text_add(&name, "%.*s-%05d-of-%05d.gguf", (int)(length - strlen(ending)), path, part,
                 count);
        cJSON *metadata = read_part(name.bytes, header, has_output);
        read = metadata || FAIL("its part %s: %s", name.bytes, failure_message());
        if (part == 1) {
            header->metadata = metadata;
        } else {
            cJSON_Delete(metadata);
        }
        text_free(&name);
    }
    return read;
}

static void strip_prefix(cJSON *metadata, const char *architecture)
{
    size_t length = strlen(architecture);
    for (cJSON *item = metadata->child; item; item = item->next) {
        if (strncmp(item->string, architecture, length) == 0 && item->string[length] == '.') {
            memmove(item->string, item->string + length + 1, strlen(item->string + length));
        }
    }
}

bool gguf_read(const char *path, gguf_header *header)
{
    bool has_output = false;
    *header = (gguf_header){0};
    header->metadata = read_part(path, header, &has_output);
    if (!header->metadata) {
        return false;
    }
    double parts =
        cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(header->metadata, "split.count"));
    if (parts > MAX_PARTS) {
        return FAIL("it has more than %d parts", MAX_PARTS);
    }
    if (parts >= 2 && !read_parts(path, (int)parts, header, &has_output)) {
        return false;
    }
    const char *architecture = cJSON_GetStringValue(
        cJSON_GetObjectItemCaseSensitive(header->metadata, "general.architecture"));
    strip_prefix(header->metadata, architecture ? architecture : "");
    cJSON_AddBoolToObject(header->metadata, "tied", !has_output);
    return true;
}

bool gguf_is_meant(const char *path)
{
    uint64_t size_bytes = 0;
    char magic[4] = "";
    FILE *file = system_open_file(path, &size_bytes);
    bool starts_so = file && fread(magic, 1, sizeof magic, file) == sizeof magic &&
                     memcmp(magic, "GGUF", sizeof magic) == 0;
    if (file) {
        (void)fclose(file);
    }
    return starts_so || glob_matches("*.gguf", path);
}
